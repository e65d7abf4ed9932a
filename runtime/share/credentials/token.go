package credentials

import (
	"crypto/x509"
	"slices"
	"strings"
	"unicode"

	"github.com/agentvm/agentvm/policy/lazy"

	"github.com/agentvm/agentvm/policy"
)

// This file decides whether one name, one value or one whole file is a credential.

var (
	wordOfName = lazy.Regexp(`[A-Z]+[a-z]*|[a-z]+`)
	// secretWord matches a word of a variable's name, also one that is run together as in PGPASSWORD.
	secretWord = lazy.Regexp(`^(.*(token|secret|password|passwd|passphrase|apikey|credential)s?|(access|secret|private|account|smtp|db)?(keys?|pass)|pwd|pw|pat|auth|authorization|creds|salt|pepper|cookie|mnemonic|sig|bearer|jwt)$`)
	// aboutWords end the name of something that only describes a secret, as in TOKEN_URL.
	aboutWords = strings.Fields(`url uri endpoint host hostname domain port path file dir name id ids ttl timeout expiry expires expiration in lifetime
		length size type algorithm alg provider method mode header prefix region user username email issuer audience scope scopes enabled version
		helper store sha hash commit digest checksum revision uuid arn bucket address format strategy driver`)
	publicWords = []string{"public", "publishable"}

	notAValue = lazy.Regexp(`(?is)^(true|false|yes|no|on|off|null|none|nil|undefined|\d{1,5}|\d+[smhd]|[x*._-]+|[\[{(|>]|<.*>|\$\{\w+\}|\$\{?env:\w+\}?|\{env:\w+\}|\$\{input:[\w-]+\}|` +
		`\$\(.*\)|(op|vault|file)://.*|(\.{1,2}|~|\$\w+|\$\{\w+\})/[\w./-]*|(your|my|insert|replace)[ _-][a-z _-]*(here|key|token|secret|password)|` +
		`change[_-]?(me|it|this)|todo|example|dummy|placeholder|test|password|secret|postgres|mysql|root|admin|guest)$`)
	reference = lazy.Regexp(`^\$[A-Z_][A-Z0-9_]*$`)
	filePath  = lazy.Regexp(`^(/[a-z0-9_.-]+){2,}$|^[\w./-]+\.(pem|key|json|p12|p8|crt)$`)

	// prefixedToken adds to [policy.KeyPrefix] the prefixes that no client of ours checks.
	prefixedToken = lazy.Regexp(`^((sk|rk)_(live|test)_|whsec_|xox[a-z]-|xapp-|gl[a-z]{2,5}-|gsk_|xai-|pplx-|r8_|do[opr]_v1_|dckr_pat_|shp(at|ss|ca)_|sntry[su]_|` +
		`lin_api_|ntn_|sbp_|sb_secret_|tskey-|hv[sb]\.|dp\.(st|pt)\.|SG\.|GOCSPX-|AGE-SECRET-KEY-|ATATT|ATBB|(AKIA|ASIA)[A-Z0-9]{16}$|eyJ[\w-]+\.eyJ[\w-]+\.)`)
	hexToken    = lazy.Regexp(`^(0x)?[0-9a-fA-F]{32,}$`)
	base64Token = lazy.Regexp(`^(base64:)?[A-Za-z0-9+/]{32,}={0,2}$`)
)

func wordsOf(name string) []string {
	words := wordOfName().FindAllString(name[strings.LastIndex(name, ":")+1:], -1)
	for i, word := range words {
		words[i] = strings.ToLower(word)
	}
	return words
}

// isOpenName reports whether a name says that its value is public, or an identifier.
func isOpenName(name string) bool {
	words := wordsOf(name)
	return len(words) > 0 && slices.Contains(aboutWords, words[len(words)-1]) || isPublicName(name)
}

func isPublicName(name string) bool {
	words := wordsOf(name)
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(publicWords, word) }) && !slices.Contains(words, "secret")
}

func isSecretName(name string) bool {
	return policy.IsKnownSecret(name) || name != "PWD" && !isOpenName(name) && slices.ContainsFunc(wordsOf(name), secretWord().MatchString)
}

// couldBeSecret is false for what no one would need to hide under any name: a switch, a reference, a path or a well-known default.
func couldBeSecret(value string) bool {
	return value != "" && !notAValue().MatchString(value) && !reference().MatchString(value) && !filePath().MatchString(value) && !isPlaceholder(value)
}

func isPlaceholder(value string) bool { return policy.PlaceholderTail(value) != "" }

func hasPlaceholder(text string) bool {
	return slices.ContainsFunc(tokenWord().FindAllString(text, -1), isPlaceholder)
}

const minPrefixed, minRandom = 20, 24

// hasTokenPrefix also wants a digit or a capital, which a name such as sk-learn-compatible-models lacks.
func hasTokenPrefix(word string) bool {
	return len(word) >= minPrefixed && (policy.KeyPrefix(word) != "" || prefixedToken().MatchString(word)) &&
		strings.ContainsFunc(word, func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) })
}

// looksRandom reports whether a word changes between capitals, small letters and digits more often than a name does.
func looksRandom(word string) bool {
	const lower, upper, digit = 1, 2, 4
	var seen, last, changes, characters int
	for _, r := range word {
		class := 0
		switch {
		case unicode.IsLower(r):
			class = lower
		case unicode.IsUpper(r):
			class = upper
		case unicode.IsDigit(r):
			class = digit
		}
		if class != 0 {
			characters++
		}
		// A capital that starts a word is no change.
		if class != 0 && last != 0 && class != last && (last != upper || class != lower) {
			changes++
		}
		seen, last = seen|class, class
	}
	if seen&digit == 0 {
		return characters >= minRandom && changes*4 >= characters
	}
	return characters >= minRandom && changes*5 >= characters && !hexToken().MatchString(strings.ReplaceAll(word, "-", ""))
}

// isSecretValue reports whether the whole value of a variable is a credential.
func isSecretValue(name, value string) bool {
	switch {
	case !couldBeSecret(value):
		return false
	case isSecretName(name), strings.HasPrefix(value, "-----BEGIN") && privateKeyBlock().MatchString(value):
		return true
	}
	return !isOpenName(name) && base64Token().MatchString(value) && looksRandom(value)
}

const keyHeader = `-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----`

var (
	// privateKeyBlock also matches a key that is indented, commented out, escaped onto one line, or cut short.
	privateKeyBlock = lazy.Regexp(keyHeader + `(?:(?:[\w\s+/=\\#:,.()]|-\w)*-----END [A-Z0-9 ]*-----|(?:(?:[\s#]|\\[rn])*[A-Za-z0-9+/]{16,}=*)+)`)
	otherPrivateKey = lazy.Regexp(`(?m)^(PuTTY-User-Key-File-\d|AGE-SECRET-KEY-1|---- BEGIN SSH2 ENCRYPTED PRIVATE KEY)`)
	// cloudCredential matches the files of AWS, Google, Azure, Kubernetes and the agents' own logins.
	cloudCredential = lazy.Regexp(`(?i)\b(aws_secret_access_key|aws_session_token|secretaccesskey|client-key-data|client_?secret|refresh[_-]?token|access[_-]?token|id-token)"?[ \t]*[=:][ \t]*"?([\w+/=.~-]{16,})`)
	otherCredential = lazy.Regexp(`(?i)Access key ID,Secret access key|"credential_type": *"RefreshToken"|(?s:"appId".*"password".*"tenant")`)
	tokenSetting    = lazy.Regexp(`(?m)^\s*(?:token|password)[ \t]*[=:][ \t]*"?([^\s"]{8,})`)
)

// wholeCredential returns what kind of credential a Suspect file is, or "" if it is none.
func wholeCredential(rule Rule, text string) string {
	const key, cloud = "a private key", "a cloud credential"
	if strings.Contains(text, "PRIVATE KEY") && privateKeyBlock().MatchString(text) {
		return key
	}
	if rule == anyJSONRule {
		return ""
	}
	if otherPrivateKey().MatchString(text) || isDERKey([]byte(text)) {
		return key
	}
	// Rails's master.key and WireGuard's keys are a single word.
	if word := strings.TrimSpace(text); hasTokenPrefix(word) && tokenWord().FindString(word) == word && !isPlaceholder(word) ||
		rule == keyRule && (hexToken().MatchString(word) || base64Token().MatchString(word)) {
		return key
	}
	if isCloudCredential(rule, text) {
		return cloud
	}
	return ""
}

func isCloudCredential(rule Rule, text string) bool {
	if !containsAny(strings.ToLower(text), []string{"secret", "token", "key-data", "password"}) {
		return false // this is much faster than the expressions
	}
	for _, m := range cloudCredential().FindAllStringSubmatch(text, -1) {
		if couldBeSecret(m[2]) && strings.ContainsAny(m[2], "0123456789") {
			return true
		}
	}
	isKubeconfig := strings.Contains(text, "kind: Config") && strings.Contains(text, "clusters:")
	return otherCredential().MatchString(text) || (isKubeconfig || rule == keyRule) && tokenSetting().MatchString(text)
}

func isDERKey(data []byte) bool {
	const sequence = 0x30
	if len(data) == 0 || data[0] != sequence {
		return false
	}
	_, pkcs8 := x509.ParsePKCS8PrivateKey(data)
	_, pkcs1 := x509.ParsePKCS1PrivateKey(data)
	_, sec1 := x509.ParseECPrivateKey(data)
	return pkcs8 == nil || pkcs1 == nil || sec1 == nil
}
