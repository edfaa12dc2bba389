"""The web page. The server renders each view as HTML, and streams the parts that change.

`serving.py` starts it, and `app.py` has the routes. `static/app.js` keeps the drafts and the
connection. The rules are those of the chat screen, from `frontend/`.
"""
