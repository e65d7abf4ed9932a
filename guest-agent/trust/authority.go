// Package trust makes a container trust the sandbox's certificate authority, without storing the
// certificate in the container's root or home. The authority is new with each VM, and those outlast it.
//
//   - A file system over the system store adds the certificate to each bundle as it is read.
//   - Variables name files on the container's /dev, for programs that bring their own roots.
//   - Chromium's NSS configuration names a database there too.
//
// The guest agent does this for the sandbox's containers, and a wrapper of runc for those of its Docker.
package trust

import (
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Authority is the sandbox's certificate, with the parts that stores index it by, all in DER.
type Authority struct {
	api.Trust
	der, serial, issuer, subject []byte
}

// Parse reads only the start of the certificate, since crypto/x509 would make the agent slower to load.
func Parse(t api.Trust) (*Authority, error) {
	block, _ := pem.Decode(t.Authority)
	if block == nil {
		return nil, errors.New("the sandbox's certificate is not in PEM")
	}
	var certificate struct {
		Signed struct {
			Version                                      int `asn1:"optional,explicit,default:0,tag:0"`
			Serial, Algorithm, Issuer, Validity, Subject asn1.RawValue
		}
	}
	if _, err := asn1.Unmarshal(block.Bytes, &certificate); err != nil {
		return nil, fmt.Errorf("parse the sandbox's certificate: %w", err)
	}
	signed := certificate.Signed
	return &Authority{t, block.Bytes, signed.Serial.FullBytes, signed.Issuer.FullBytes, signed.Subject.FullBytes}, nil
}

// Installed returns the authority of the container that this process is in. The error is
// [os.ErrNotExist] if no host is inspected.
func Installed() (*Authority, error) {
	certificate, err := os.ReadFile(authorityPath)
	if err != nil {
		return nil, err
	}
	roots, _ := os.ReadFile(File{Kind: withRoots}.path()) // they are only for an image that has none
	return Parse(api.Trust{Authority: certificate, Roots: roots})
}

// hashedName returns the name under which OpenSSL looks for the certificate in a directory.
// It is a hash of the subject's parts, each as UTF-8 in lower case.
func (a *Authority) hashedName() string {
	type partSET []struct {
		Type  asn1.ObjectIdentifier
		Value asn1.RawValue
	}
	var name []partSET
	_, _ = asn1.Unmarshal(a.subject, &name) // OpenSSL could not use such a certificate under any name
	hash := sha1.New()
	for _, part := range name {
		for i := range part {
			part[i].Value = asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte(strings.ToLower(string(part[i].Value.Bytes)))}
		}
		canonical, _ := asn1.Marshal(part) // it has just been parsed
		hash.Write(canonical)
	}
	return fmt.Sprintf("%08x.0", binary.LittleEndian.Uint32(hash.Sum(nil)))
}
