"""Sign-on providers on loopback."""

import base64
import hashlib
import re
import threading
import time
import uuid
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import flask
import jwt
import oidc_provider_mock
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from werkzeug.serving import make_server

from support.service import Service


@contextmanager
def login_provider():
    """A real OIDC server, made to insist on PKCE. Yields its URL and the tokens that it issued."""
    app, challenges, issued = flask.Flask(oidc_provider_mock.__name__), {}, []
    app.secret_key = uuid.uuid4().hex
    oidc_provider_mock.init_app(app, require_nonce=True)
    app.wsgi_app = app.wsgi_app.app  # without its debugger

    @app.before_request
    def check_verifier():
        form = flask.request.form
        if flask.request.path == "/oauth2/token":
            digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
            proof = "S256", base64.urlsafe_b64encode(digest).decode().rstrip("=")
            if challenges.get(form["code"]) != proof:
                return {"error": "invalid_grant"}, 400
        return None

    @app.after_request
    def remember(response):
        asked = flask.request.args
        for code in parse_qs(urlsplit(response.location or "").query).get("code", []):
            challenges[code] = asked.get("code_challenge_method"), asked.get("code_challenge")
        if flask.request.path == "/oauth2/token" and response.status_code == 200:
            issued.append(response.json)
        if response.mimetype == "text/html":  # its pages link a stylesheet on the internet
            response.set_data(re.sub(rb"<link[^>]*>", b"", response.get_data()))
        return response

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.25], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}", issued
    finally:
        server.shutdown()
        server.server_close()


class Issuer(Service):
    """Publishes keys, and signs whatever a test asks of it."""

    def __init__(self):
        super().__init__()
        self.down = False
        self.rotate()
        self.handler = self._answer

    def rotate(self):
        self.kid, self.key = uuid.uuid4().hex, ec.generate_private_key(ec.SECP256R1())

    @property
    def fetches(self):
        return sum(call.path == "/keys" for call in self.calls)

    def token(self, key=None, kid=None, algorithm="ES256", **changes):
        claims = {"iss": self.url, "aud": "api://interlock", "sub": "7", "exp": time.time() + 600}
        kept = {name: value for name, value in (claims | changes).items() if value is not None}
        key = None if algorithm == "none" else key or self.key
        return jwt.encode(kept, key, algorithm, {"kid": kid or self.kid})

    def _answer(self, call):
        if self.down:
            return 500, b"down"
        if call.path == "/keys":
            jwk = ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return 200, {"keys": [{"kty": "unheard-of", "kid": self.kid}, jwk | {"kid": self.kid}]}
        return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
