# Sourced by the other scripts: finding Python and making virtual environments.

root=$(cd "$(dirname "$0")/.." && pwd)

find_python() {
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or newer is needed. Install it, or name it in PYTHON." >&2
    return 1
}

make_venv() {
    python=$(find_python)
    if ! "$python" -m venv --clear "$1"; then
        echo "Python cannot make a virtual environment. On Debian, install python3-venv." >&2
        return 1
    fi
}

# Install the checkout into .venv, with the extras in $1 and the versions in constraints.txt,
# unless that is done already.
prepare_checkout() {
    venv=$root/.venv
    wanted="$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum) $root ${PYTHON:-}"
    extras=$1
    case $(cat "$venv/installed" 2>/dev/null) in
        "$wanted [dev]" | "$wanted $extras") return ;;
        *"[dev]") extras="[dev]" ;; # Installing again must not take the test tools away.
    esac
    echo "Installing into $venv" >&2
    make_venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$root/constraints.txt" --editable "$root$extras"
    echo "$wanted $extras" >"$venv/installed"
}
