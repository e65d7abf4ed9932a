package credentials

import (
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

// This file finds the variables of a file. It keeps their offsets and never fails, which no dotenv or JSON library offers.

var (
	// assignment starts a line of a dotenv, shell, INI or YAML file. npm puts a registry before a name.
	assignment = lazy.Regexp(`^\x{feff}?[ \t]*([#;]+[ \t]*)?(?:(?:export|set|declare -x|readonly)[ \t]+)?((?://[^\s=@]+:)?[A-Za-z_][\w.-]*)[ \t]*(?:=[ \t]*|:[ \t]+)`)
	comment    = lazy.Regexp(`[ \t]+#`)
)

func lineEnd(text string, from int) int { return from + len(before(text[from:], "\r\n")) }

func lineFields(text string) (fields []field) {
	keys := privateKeyBlock().FindAllStringIndex(text, -1)
	// pastKey moves an offset that is inside a private key to its end. Offsets come in order.
	pastKey := func(at int) int {
		for len(keys) > 0 && keys[0][1] <= at {
			keys = keys[1:]
		}
		if len(keys) > 0 && keys[0][0] < at {
			return keys[0][1]
		}
		return at
	}
	for at := 0; at < len(text); {
		end := lineEnd(text, at)
		if m := assignment().FindStringSubmatchIndex(text[at:end]); m != nil {
			f := field{name: text[at+m[4] : at+m[5]], start: at + m[1], commented: m[2] >= 0}
			f.findEnd(text, end)
			f.end = pastKey(f.end)
			// "# Token: optional" is a remark.
			if isRemark := f.commented && !strings.Contains(text[at:f.start], "=") && plainWord().MatchString(text[f.start:f.end]); !isRemark {
				fields, end = append(fields, f), lineEnd(text, f.end)
			}
		}
		at = lineEnd(text, pastKey(end)) + 1
	}
	return fields
}

// findEnd takes a field that starts at its opening quote, if it has one. Only a secret goes on past its
// line, so that a stray quote cannot make the variables after it part of a value that is shown.
func (f *field) findEnd(text string, lineEnd int) {
	line := text[f.start:lineEnd]
	if strings.IndexAny(line, "\"'`") == 0 {
		limit := lineEnd
		if !f.commented && isSecretName(f.name) {
			limit = len(text)
		}
		if length, ok := quotedLength(text[f.start:limit]); ok {
			f.quote, f.start, f.end = line[:1], f.start+1, f.start+1+length
			return
		}
	}
	if m := comment().FindStringIndex(line); m != nil {
		line = line[:m[0]]
	} else if strings.HasPrefix(line, "# ") {
		line = ""
	}
	f.end = f.start + len(strings.TrimRight(line, " \t"))
}

// quotedLength returns the length of what is between the quote that starts text and the one that ends the value.
func quotedLength(text string) (int, bool) {
	for i := 1; i < len(text); i++ {
		switch {
		case text[i] == '\\' && text[0] == '"':
			i++
		case text[i] == text[0]:
			return i - 1, i+1 == len(text) || strings.IndexByte(" \t\r\n;,#", text[i+1]) >= 0
		}
	}
	return 0, false
}

var jsonMember = lazy.Regexp(`"([\w.-]{1,100})"\s*:\s*"((?:[^"\\\n]|\\.)*)"`)

func jsonFields(text string) (fields []field) {
	for _, m := range jsonMember().FindAllStringSubmatchIndex(text, -1) {
		fields = append(fields, field{name: text[m[2]:m[3]], start: m[4], end: m[5], quote: `"`})
	}
	return fields
}
