package inspect

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	day = 24 * time.Hour
	// Some clients refuse a server's certificate that lasts longer than leafLife.
	authorityLife, leafLife = 20 * 365 * day, 90 * day
	maxLeaves               = 1024
)

// Authority is a sandbox's own CA, in DER. Only the certificate goes to the guest.
type Authority struct{ Certificate, Key []byte }

// NewAuthority makes one that nothing trusts yet.
func NewAuthority() (Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Authority{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"agentvm"}, CommonName: "agentvm sandbox " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	der, err := x509.MarshalECPrivateKey(key)
	return Authority{certificate, der}, errors.Join(certificateErr, err)
}

// PEM returns the certificate.
func (a Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate})
}

// issuer makes the certificates that the guest is shown, all for one key.
type issuer struct {
	// authority is the parsed certificate, from which a leaf gets the key id that Python demands.
	authority    *x509.Certificate
	key, leafKey *ecdsa.PrivateKey
	leaves       *lru.Cache[string, *tls.Certificate]
}

func newIssuer(a Authority) (*issuer, error) {
	authority, certificateErr := x509.ParseCertificate(a.Certificate)
	key, keyErr := x509.ParseECPrivateKey(a.Key)
	leafKey, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	leaves, err := lru.New[string, *tls.Certificate](maxLeaves)
	return &issuer{authority, key, leafKey, leaves}, errors.Join(certificateErr, keyErr, leafErr, err)
}

// issue returns a certificate for one name or address, so that no client uses a connection for two.
func (i *issuer) issue(host string) (*tls.Certificate, error) {
	if leaf, ok := i.leaves.Get(host); ok && time.Until(leaf.Leaf.NotAfter) > day {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"agentvm"}},
		NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(leafLife),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, i.authority, i.leafKey.Public(), i.key)
	if err != nil {
		return nil, err
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: i.leafKey}
	if leaf.Leaf, err = x509.ParseCertificate(der); err == nil {
		i.leaves.Add(host, leaf)
	}
	return leaf, err
}
