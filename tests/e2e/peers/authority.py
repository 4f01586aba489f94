"""A certificate authority that nothing trusts until a test says so."""

import ssl
from pathlib import Path

from cluster.commands import run


class Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self._folder = folder
        extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        self.certificate, self._key = self._issue(name, [], extensions)

    def server_context(self, *names: str) -> ssl.SSLContext:
        """For a server with a new certificate for these names."""
        extensions = [
            "basicConstraints=critical,CA:FALSE",
            "extendedKeyUsage=serverAuth",
            "authorityKeyIdentifier=keyid",
            "subjectAltName=" + ",".join(f"DNS:{name}" for name in names),
        ]
        signer = ["-CA", str(self.certificate), "-CAkey", str(self._key)]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._issue(f"{self.name} server", signer, extensions))
        return context

    def _issue(self, name: str, signer: list[str], extensions: list[str]) -> tuple[Path, Path]:
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        run(
            [
                *("openssl", "req", "-config", "/dev/null", "-x509", "-days", "2"),
                *("-subj", f"/CN={name}", *signer, "-keyout", str(key), "-out", str(certificate)),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
                *("-addext", "subjectKeyIdentifier=hash"),
                *(word for extension in extensions for word in ("-addext", extension)),
            ]
        )
        return certificate, key
