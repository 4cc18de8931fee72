"""Which certificates an HTTPS connection accepts."""

import os
import ssl

import certifi


def tls_context() -> ssl.SSLContext:
    """Trusts the usual authorities, or those of SSL_CERT_FILE or SSL_CERT_DIR, alike on every Python.

    Python 3.13 turned on strict checks of a certificate's form, which an authority made by a plain
    `openssl req -x509` fails. The chain, the dates and the name are checked without them.
    """
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if folder and not file:
        context = ssl.create_default_context(capath=folder)
    else:
        context = ssl.create_default_context(cafile=file or certifi.where())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
