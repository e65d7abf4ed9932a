package login

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"golang.org/x/crypto/scrypt"

	"github.com/agentvm/agentvm/launcher/jsonfile"
)

// geminiCipher is that of the file in which Gemini keeps a typed key on a machine without a keyring.
// The file is NONCE:TAG:TEXT in hex, under a key that comes from the host's and the user's names.
type geminiCipher struct{ salt string }

func newGeminiCipher(host, user string) jsonfile.Cipher {
	return geminiCipher{host + "-" + user + "-gemini-cli"}
}

func (c geminiCipher) aead(nonceBytes int) (cipher.AEAD, error) {
	key, err := scrypt.Key([]byte("gemini-cli-oauth"), []byte(c.salt), 1<<14, 8, 1, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithNonceSize(block, nonceBytes)
}

func (c geminiCipher) Decrypt(stored []byte) ([]byte, error) {
	errFormat := errors.New("it is not encrypted as Gemini does")
	parts := bytes.SplitN(bytes.TrimSpace(stored), []byte(":"), 3)
	for i, part := range parts {
		var err error
		if parts[i], err = hex.AppendDecode(nil, part); err != nil {
			return nil, errFormat
		}
	}
	if len(parts) != 3 {
		return nil, errFormat
	}
	aead, err := c.aead(len(parts[0]))
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, parts[0], append(parts[2], parts[1]...), nil)
}

func (c geminiCipher) Encrypt(text []byte) ([]byte, error) {
	nonce := make([]byte, 12)
	rand.Read(nonce)
	aead, err := c.aead(len(nonce))
	if err != nil {
		return nil, err
	}
	sealed := aead.Seal(nil, nonce, text, nil)
	return fmt.Appendf(nil, "%x:%x:%x", nonce, sealed[len(text):], sealed[:len(text)]), nil
}
