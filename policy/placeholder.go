package policy

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"
)

// placeholderMark starts the part of a stable placeholder that depends on the secret's name.
const placeholderMark = "agentvm"

// placeholderTailBytes is the length of that part. A GitHub token has as many bytes after its prefix.
const placeholderTailBytes = 36

// Placeholder returns the stable placeholder of a secret under `agentvm run`. It depends only on the name, and on
// the well-known prefix of the value like, which clients check. It is public, and works only through a sandbox that has the secret.
func Placeholder(name, like string) string {
	sum := sha256.Sum256([]byte("agentvm placeholder for " + name))
	return KeyPrefix(like) + (placeholderMark + base32.StdEncoding.EncodeToString(sum[:]))[:placeholderTailBytes]
}

// PlaceholderTail returns the part of a token that says which secret it stands for, or "" if it is no stable placeholder.
// That part can follow a well-known prefix, or be the signature of a JSON Web Token.
func PlaceholderTail(token string) string {
	start := len(token) - placeholderTailBytes
	if start < 0 || !strings.HasPrefix(token[start:], placeholderMark) {
		return ""
	}
	head := token[:start]
	isJWT := strings.Count(head, ".") == 2 && strings.HasSuffix(head, ".") && !strings.ContainsAny(head, " ,;:")
	if head != KeyPrefix(head) && !isJWT {
		return ""
	}
	return token[start:]
}

// IsPlaceholder reports whether a token is a stable placeholder of the secret, with any prefix.
func IsPlaceholder(name, token string) bool { return PlaceholderTail(token) == Placeholder(name, "") }
