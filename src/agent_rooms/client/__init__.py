"""The link to whichever process is the hub: election, watch, resend and resubscribe."""
