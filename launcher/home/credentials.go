package home

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

var (
	// secretKey matches the settings that hold credentials, or say how to get them. Servers of tools go whole, since their arguments often do.
	secretKey = regexp.MustCompile(`(?i)^env$|^environment$|^set$|token$|secret|password|passphrase|api_?key|credential|header|auth$|authorization|^mcp|query_params`)
	// secretText matches a private key, a password in a URL, and what follows "Bearer".
	secretText = regexp.MustCompile(`PRIVATE KEY-----|://[^/\s:@]+:[^/\s@$]+@|(?i:bearer) +[\w.~+/-]{20}`)
	longWord   = regexp.MustCompile(`[\w-]{30,}`)
	secretFile = regexp.MustCompile(`(?i)^\.env|^\.n(et|pm)rc$|credential|secret|token|\.(pem|key)$`)
)

func looksSecret(text string) bool {
	return secretText.MatchString(text) || slices.ContainsFunc(longWord.FindAllString(text, -1), func(word string) bool { return policy.KeyPrefix(word) != "" })
}

// withoutCredentials takes them out of settings, and fails for any other file that seems to hold one.
func withoutCredentials(name string, data []byte) ([]byte, error) {
	extension := strings.ToLower(path.Ext(name))
	if extension != ".md" && secretFile.MatchString(path.Base(name)) {
		return nil, errors.New("its name is a credential's")
	}
	if !slices.Contains([]string{".json", ".jsonc", ".toml"}, extension) {
		if looksSecret(string(data)) {
			return nil, errors.New("it seems to hold a credential")
		}
		return data, nil
	}
	text, err := configfile.Text(name, data)
	if err != nil {
		return nil, err
	}
	// The parsers' own errors can quote the file.
	var settings any
	if extension == ".toml" {
		if toml.Unmarshal(text, &settings) != nil {
			return nil, errors.New("it is not valid TOML")
		}
		return toml.Marshal(strip(settings))
	}
	text, err = hujson.Standardize(text)
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); err != nil || decoder.Decode(&settings) != nil {
		return nil, errors.New("it is not valid JSON")
	}
	return json.MarshalIndent(strip(settings), "", "  ")
}

// strip returns nil for a value that must go.
func strip(value any) any {
	switch v := value.(type) {
	case string:
		if looksSecret(v) {
			return nil
		}
	case []any:
		for i := range v {
			v[i] = strip(v[i])
		}
		return slices.DeleteFunc(v, func(item any) bool { return item == nil })
	case map[string]any:
		for key, item := range maps.Clone(v) {
			if v[key] = strip(item); v[key] == nil || secretKey.MatchString(key) && !isChoice(item) || looksSecret(key) {
				delete(v, key)
			}
		}
	}
	return value
}

// isChoice reports whether a value is a switch or a number.
func isChoice(value any) bool {
	switch value.(type) {
	case bool, json.Number, int64, float64:
		return true
	}
	return false
}
