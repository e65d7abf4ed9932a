package trust

import (
	"bytes"
	"slices"
)

// maxStoreBytes is some twenty times the usual bundle. A larger one is left as it is.
const maxStoreBytes = 4 << 20

// Layout is where a distribution keeps the stores that it generates.
type Layout struct {
	Dir string
	// Bundle and Keystore are relative to Dir.
	Bundle, Keystore string
}

// layouts are those of Red Hat, Arch and SUSE, whose /etc/ssl/certs only has links, and last that of Debian and Alpine.
var layouts = []Layout{
	{"/etc/pki/ca-trust/extracted", "pem/tls-ca-bundle.pem", "java/cacerts"},
	{"/etc/ca-certificates/extracted", "tls-ca-bundle.pem", "java-cacerts.jks"},
	{"/var/lib/ca-certificates", "ca-bundle.pem", "java-cacerts"},
	{"/etc/ssl/certs", "ca-certificates.crt", "java/cacerts"},
}

// storeNames are the files in those directories to which the authority is added.
var storeNames = []string{
	"ca-certificates.crt", "tls-ca-bundle.pem", "ca-bundle.pem", "ca-bundle.crt", "ca-bundle.trust.crt", "cacerts", "java-cacerts", "java-cacerts.jks",
}

// addTo returns a bundle or a Java keystore with the authority, once. It leaves other formats as they are.
func (a *Authority) addTo(store []byte) []byte {
	store = a.removeFrom(store)
	if k, ok := parseKeystore(store); ok {
		return k.with(alias, a.der).encode()
	}
	if bytes.IndexByte(store, 0) >= 0 {
		return store
	}
	if len(store) > 0 && !bytes.HasSuffix(store, []byte("\n")) {
		return slices.Concat(store, []byte("\n"), a.Authority)
	}
	return slices.Concat(store, a.Authority)
}

// removeFrom undoes [Authority.addTo].
func (a *Authority) removeFrom(store []byte) []byte {
	if k, ok := parseKeystore(store); ok && bytes.Contains(store, a.der) {
		return k.without(alias, a.der).encode()
	}
	return bytes.ReplaceAll(store, a.Authority, nil)
}
