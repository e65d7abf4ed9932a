package trust

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/guest-agent/inroot"
)

const (
	nssDir = Dir + "/nssdb"
	// Chromium takes the first of these in a home that exists.
	userNSSDir, newerUserNSSDir = ".pki/nssdb", ".local/share/pki/nssdb"
	// nssModule adds our database to the user's own. It is the same for every VM, and NSS skips it where the database is missing.
	nssModule = "\nlibrary=libsoftokn3.so\nname=agentvm\nparameters=configdir='sql:" + nssDir + "' tokenDescription='agentvm' flags=readOnly,noKeyDB\n\n"
)

// browsers are where images have Chromium: absolute paths, and paths in the home.
var browsers = []string{"/usr/lib/chromium", "/usr/lib64/chromium-browser", "/opt/google/chrome", "/ms-playwright", ".cache/ms-playwright", ".cache/puppeteer", userNSSDir}

// configureBrowsers changes only a home in an image that has a browser. A home in a volume may be the user's real one.
func (c *Container) configureBrowsers(needs Needs) {
	if needs.Home == "" {
		needs.Home, _ = inroot.Home(c.Root, inroot.Passwd, needs.UID)
	}
	home, err := inroot.OpenInImage(c.Root, needs.Home)
	if err != nil {
		return
	}
	defer home.Close()
	if !slices.ContainsFunc(browsers, func(dir string) bool {
		if !path.IsAbs(dir) {
			dir = path.Join(needs.Home, dir)
		}
		return inroot.Exists(c.Root, dir)
	}) {
		return
	}
	if err := ConfigureNSS(inroot.Path(home), int(needs.UID), int(needs.GID)); err != nil {
		logrus.WithError(err).Debug("Chromium will not trust the sandbox's certificate") // as in a read-only root
	}
}

// ConfigureNSS has Chromium, when it runs with this home, also read the container's NSS database.
// What it creates belongs to uid and gid.
func ConfigureNSS(home string, uid, gid int) error {
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	isDir := func(name string) bool {
		info, err := root.Stat(name)
		return err == nil && info.IsDir()
	}
	dir := userNSSDir
	if !isDir(dir) && isDir(newerUserNSSDir) {
		dir = newerUserNSSDir
	}
	config := dir + "/pkcs11.txt"
	if bytes.Contains(inroot.Read(home, config, maxStoreBytes), []byte(nssDir)) {
		return nil
	}
	for _, name := range []string{path.Dir(dir), dir} {
		if err = root.Mkdir(name, 0o700); err == nil {
			err = root.Lchown(name, uid, gid)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// With O_RDWR, a FIFO in its place cannot block this.
	file, err := root.OpenFile(config, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(nssModule); err != nil {
		return err
	}
	return file.Chown(uid, gid)
}

// PKCS #11's attributes and values, and NSS's own.
const (
	ckaClass, ckaToken, ckaPrivate, ckaLabel, ckaValue             = 0x0, 0x1, 0x2, 0x3, 0x11
	ckaCertificateType, ckaIssuer, ckaSerial, ckaSubject, ckaID    = 0x80, 0x81, 0x82, 0x101, 0x102
	ckaServerAuth, ckaClientAuth, ckaCodeSigning, ckaEmail         = 0xce536358, 0xce536359, 0xce53635a, 0xce53635b
	ckaStepUp, ckaSHA1, ckaMD5                                     = 0xce536360, 0xce5363b4, 0xce5363b5
	ckoCertificate, ckoTrust, ckcX509, cktDelegator, cktMustVerify = 1, 0xce534353, 0, 0xce534352, 0xce534353
)

// nssColumns are ranges of the attributes that NSS may ask for. A query fails if one has no column.
var nssColumns = [][2]uint32{
	{0x0, 0x3}, {0x10, 0x12}, {0x80, 0x8c}, {0x90, 0x90}, {0x100, 0x10c}, {0x129, 0x129}, {0x170, 0x172}, {0x62c, 0x635},
	{0xce534351, 0xce534378}, {0xce536351, 0xce536360}, {0xce5363b4, 0xce5363b5},
}

// nssDatabase returns a cert9.db with the certificate, trusted to identify servers.
func (a *Authority) nssDatabase() []byte {
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no, sha1Sum, md5Sum := []byte{1}, []byte{0}, sha1.Sum(a.der), md5.Sum(a.der)
	objects := []map[uint32][]byte{{
		ckaClass: number(ckoCertificate), ckaCertificateType: number(ckcX509), ckaValue: a.der, ckaSubject: a.subject, ckaID: sha1Sum[:],
	}, {
		ckaClass: number(ckoTrust), ckaSHA1: sha1Sum[:], ckaMD5: md5Sum[:], ckaStepUp: no, ckaServerAuth: number(cktDelegator),
		ckaClientAuth: number(cktMustVerify), ckaCodeSigning: number(cktMustVerify), ckaEmail: number(cktMustVerify),
	}}
	for _, o := range objects {
		o[ckaToken], o[ckaPrivate], o[ckaLabel], o[ckaIssuer], o[ckaSerial] = yes, no, []byte(alias), a.issuer, a.serial
	}
	var columns []string
	rows := make([][][]byte, len(objects))
	for _, span := range nssColumns {
		for attribute := span[0]; attribute <= span[1]; attribute++ {
			columns = append(columns, fmt.Sprintf("a%x", attribute))
			for i, o := range objects {
				rows[i] = append(rows[i], o[attribute])
			}
		}
	}
	return sqliteFile("nssPublic", columns, rows)
}
