package credentials

import (
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
)

// A file does not say which links lead to it, and finding them takes a search of every volume. This file guesses from a
// file's name and contents whether that is worth waiting for. A wrong yes costs a search, and hides nothing.

// SniffBytes is how much of a file [LooksSensitive] needs.
const SniffBytes = 32 << 10

// codeExtensions are those of source code, documents and media.
var codeExtensions = strings.Fields(`.a .c .cc .class .cpp .cs .css .dart .ex .gif .go .h .hpp .html .java .jpeg .jpg .js .jsx .kt .lock .lua .map .md .mjs .o .pdf .php
	.png .py .pyc .rb .rmeta .rlib .rs .rst .scala .scss .so .sql .sum .svelte .svg .swift .ts .tsx .vue .webp .woff2`)

// IsWorthSniffing reports whether a path is a likely place for the target of a link such as .env.
func (v *Volume) IsWorthSniffing(file string) bool {
	return !slices.Contains(codeExtensions, path.Ext(file)) && !strings.Contains(file, "/.git/") && !policy.InDependencies(file) && !v.Rule(file).Format.IsMasked()
}

var (
	// signatures start DER and PKCS #12, Java's key stores, KeePass, a keytab, and UTF-16.
	signatures = []string{"\x30\x81", "\x30\x82", "\x30\x80", "\xfe\xed\xfe\xed", "\xce\xce\xce\xce", "\x03\xd9\xa2\x9a", "\x05\x02", "\xff\xfe", "\xfe\xff"}
	markers    = []string{"PRIVATE KEY", "PuTTY-User-Key", "AGE-SECRET-KEY", "terraform_version", "Secret access key"}
	// nameHints spare most names the slower [isSecretName].
	nameHints = []string{"key", "token", "secret", "pass", "pw", "pat", "auth", "cred", "salt", "pepper", "cookie", "mnemonic", "sig", "bearer", "jwt", "header"}
	// storeLine is one of .netrc or .pgpass.
	storeLine = lazy.Regexp(`(?m)^(\s*|(machine|default|login) .* )password \S+\s*$|^[\w.*-]+:(\d+|\*):[^:\s]+:[^:\s]+:\S+\s*$`)
)

// LooksSensitive reports whether the start of a file could hold what some rule hides.
func LooksSensitive(head string) bool {
	switch word := strings.TrimSpace(head); {
	case slices.ContainsFunc(signatures, func(signature string) bool { return strings.HasPrefix(head, signature) }):
		return true
	case strings.Contains(head, "\x00"):
		return false
	case containsAny(head, markers), !strings.ContainsAny(word, " \n") && isToken(word):
		return true
	}
	lower := strings.ToLower(head)
	hints := slices.DeleteFunc(slices.Clone(nameHints), func(hint string) bool { return !strings.Contains(lower, hint) })
	for line := range strings.Lines(head) {
		isWorthParsing := strings.Contains(line, "@") || hasLongWord(line) || len(hints) > 0 && containsAny(strings.ToLower(line), hints)
		if isWorthParsing && hasSecretField(line) || (strings.Contains(line, "password ") || strings.Count(line, ":") == 4) && storeLine().MatchString(line) {
			return true
		}
	}
	return false
}

// hasLongWord reports whether a line has room for a token between its spaces.
func hasLongWord(line string) bool {
	for start, i := 0, 0; i < len(line); i++ {
		if line[i] == ' ' {
			start = i + 1
		} else if i-start >= minPrefixed {
			return true
		}
	}
	return false
}

func isToken(word string) bool {
	return len(word) >= minPrefixed && (hasTokenPrefix(word) || looksRandom(word) || hexToken().MatchString(word))
}

// hasSecretField looks at the words on either side of each = and : in a line.
func hasSecretField(line string) bool {
	const around, maxWord = " \t\"'`\\", 100
	for done := 0; ; {
		i := strings.IndexAny(line[done:], "=:")
		if i < 0 {
			return false
		}
		at := done + i
		name := strings.TrimRight(line[done:at], around)
		name, done = name[strings.LastIndexAny(name, around+"{,?&;")+1:], at+1
		value := before(strings.TrimLeft(line[done:min(done+maxWord, len(line))], around), around+"\r\n")
		switch {
		case value == "":
		case strings.Contains(value, "@") && (strings.HasPrefix(value, "//") || line[at] == '=' && strings.Contains(value, ":")):
			return true
		case containsAny(strings.ToLower(name), nameHints) && (isSecretName(name) || strings.EqualFold(name, extraHeader)) && couldBeSecret(value):
			return true
		// Manifests and lock files are full of checksums.
		case hasTokenPrefix(value), line[at] == '=' && slices.ContainsFunc(append(strings.Split(value, "/"), value), isToken):
			return true
		}
	}
}

// GuessRule returns the rule under which a guest had a file, for a reviewer who cannot see the link that gave it one.
func GuessRule(onHost, edited string) Rule {
	for _, rule := range []Rule{jsonRule, envRule} {
		view := newView(rule, onHost, func(secret) bool { return false })
		isJSON := strings.HasPrefix(strings.TrimLeft(onHost, "\ufeff \t\r\n"), "{")
		if isJSON == (rule == jsonRule) && len(view.hidden) > 0 && (len(view.placeholdersIn(edited)) > 0 || !isJSON && routesOf(view.Text)[""] == nil) {
			return rule
		}
	}
	return Rule{}
}
