"""Which certificates an HTTPS connection accepts."""

import ssl

import httpx


def tls_context(*, verify: bool = True) -> ssl.SSLContext:
    """Trusts the usual authorities, or those of SSL_CERT_FILE, alike on every Python.

    Python 3.13 turned on strict checks of a certificate's form, which an authority made by a plain
    `openssl req -x509` fails. The chain, the dates and the name are checked without them.
    """
    context = httpx.create_ssl_context(verify=verify)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
