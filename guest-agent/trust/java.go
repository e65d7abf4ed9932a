package trust

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"slices"
	"strconv"
)

// A Java keystore (JKS) is a header, a count, the entries and a checksum. Every Java since 1.2 reads it.
// Entries are added and removed as bytes, so the rest of an image's keystore needs no parsing.
const (
	jksHeader = "\xfe\xed\xfe\xed\x00\x00\x00\x02"
	jksStart  = len(jksHeader) + 4
	// jksSalt is "changeit", the password of every system keystore, in UTF-16, and the format's fixed phrase.
	jksSalt = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"
	alias   = "agentvm-sandbox"
)

func jksEntry(alias string, der []byte) []byte {
	const trustedCertificate, created = 2, 0
	entry := binary.BigEndian.AppendUint32(nil, trustedCertificate)
	entry = append(binary.BigEndian.AppendUint16(entry, uint16(len(alias))), alias...)
	entry = append(binary.BigEndian.AppendUint64(entry, created), "\x00\x05X.509"...)
	return append(binary.BigEndian.AppendUint32(entry, uint32(len(der))), der...)
}

// keystore is the contents of one.
type keystore struct {
	count   uint32
	entries []byte
}

func parseKeystore(data []byte) (keystore, bool) {
	if len(data) < jksStart+sha1.Size || !bytes.HasPrefix(data, []byte(jksHeader)) {
		return keystore{}, false
	}
	return keystore{binary.BigEndian.Uint32(data[len(jksHeader):]), slices.Clip(data[jksStart : len(data)-sha1.Size])}, true
}

func keystoreOf(bundle []byte) (k keystore) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			k = k.with("root-"+strconv.Itoa(int(k.count)), block.Bytes)
		}
	}
	return k
}

func (k keystore) with(alias string, der []byte) keystore {
	return keystore{k.count + 1, append(k.entries, jksEntry(alias, der)...)}
}

func (k keystore) without(alias string, der []byte) keystore {
	entry := jksEntry(alias, der)
	return keystore{k.count - uint32(bytes.Count(k.entries, entry)), bytes.ReplaceAll(k.entries, entry, nil)}
}

func (k keystore) encode() []byte {
	data := append(binary.BigEndian.AppendUint32([]byte(jksSalt+jksHeader), k.count), k.entries...)
	sum := sha1.Sum(data)
	return append(data[len(jksSalt):], sum[:]...)
}
