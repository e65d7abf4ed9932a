// Package credentials finds the credentials in a project's files, replaces them with placeholders for a guest,
// and puts them back into the guest's edits. It works on paths and text. The file server does the reading and writing.
//
// A file's path chooses a [Rule]. Only a file that has one is read, and its contents then decide what is hidden.
package credentials

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"

	"github.com/agentvm/agentvm/policy"
)

// Format says how a file's contents are judged.
type Format uint8

// The formats. Those up to GitLog are masked, and the others are denied whole.
const (
	// None is a file that is never read.
	None Format = iota
	// Env is a dotenv file or a shell script of variables.
	Env
	// Settings is an INI, YAML or HCL file of a tool that sends its tokens to the hosts that the file names.
	Settings
	// JSON is such a file in JSON.
	JSON
	GitConfig
	// GitLog is a reflog or FETCH_HEAD. A token in one is a leftover, which the guest may drop.
	GitLog
	// Suspect is denied if its contents are a private key or a cloud credential.
	Suspect
	// Store is denied whatever it holds.
	Store
)

// IsMasked reports whether the guest can read a file of this format with its credentials replaced.
func (f Format) IsMasked() bool { return f != None && f <= GitLog }

// Writes says how the guest's writes reach a file in which nothing is hidden yet.
type Writes uint8

// The ways to write, from the most to the least guarded.
const (
	// Staged writes go to a copy, which replaces the file when it is closed. So the guest never has
	// write access to an inode into which the user may later put a credential.
	Staged Writes = iota + 1
	// InPlace is for git's logs, to which the host appends at the same time.
	InPlace
	// AtCreation is for git's lock on its config, which only its creator may write.
	AtCreation
	// Ordinary is for common names, such as *.json. Such a file is also renamed and linked like any other.
	Ordinary
)

// Rule is how the files with some name are treated. The zero value leaves them alone.
type Rule struct {
	Format Format
	Writes Writes
	// MinSize and MaxSize bound the files that are judged. A smaller one is shown. A larger one is shown
	// if its format is Suspect, and is otherwise denied.
	MinSize, MaxSize int64
}

// IsZero reports whether the rule leaves a file alone.
func (r Rule) IsZero() bool { return r.Format == None }

// IsGuarded reports whether an inode must be kept from gaining or losing the name by a rename or a hard link.
func (r Rule) IsGuarded() bool { return !r.IsZero() && r.Writes != Ordinary }

const maxText, maxStore = 1 << 20, 32 << 20

var (
	envRule      = Rule{Env, Staged, 1, maxText}
	settingsRule = Rule{Settings, Staged, 1, maxText}
	jsonRule     = Rule{JSON, Staged, 1, maxText}
	configRule   = Rule{GitConfig, Staged, 1, maxText}
	lockRule     = Rule{GitConfig, AtCreation, 1, maxText}
	logRule      = Rule{GitLog, InPlace, 1, maxStore}
	keyRule      = Rule{Suspect, Staged, 1, maxText}
	storeRule    = Rule{Store, Staged, 1, maxStore}
	hintRule     = Rule{Suspect, Ordinary, 1, 64 << 10}
	// anyJSONRule has the sizes of a Google service account's key, which is downloaded under its project's name.
	anyJSONRule = Rule{Suspect, Ordinary, 1 << 10, 8 << 10}
)

// Sealed is the rule of a file that no guest may read, whatever its name.
var Sealed = storeRule

func index(lists map[Rule]string) map[string]Rule {
	rules := map[string]Rule{}
	for rule, names := range lists {
		for name := range strings.FieldsSeq(names) {
			rules[name] = rule
		}
	}
	return rules
}

// These tables are in lower case, as paths are compared for the file systems that ignore case.
var (
	byName = index(map[Rule]string{
		envRule:      ".env .envrc .dev.vars .flaskenv .secrets",
		settingsRule: ".npmrc .yarnrc .yarnrc.yml .pypirc pip.conf .terraformrc .s3cfg .boto .sentryclirc .my.cnf .databrickscfg",
		jsonRule:     ".mcp.json mcp.json opencode.json opencode.jsonc local.settings.json .env.json cypress.env.json",
		configRule:   ".gitconfig",
		keyRule:      "credentials credentials.toml credentials.csv kubeconfig",
		storeRule:    ".netrc _netrc .git-credentials .pgpass .vault-token .dockercfg",
		{}:           "debug.keystore truststore.jks truststore.p12 cacerts.jks",
	})
	byExtension = index(map[Rule]string{
		envRule:      ".env",
		settingsRule: ".tfvars",
		configRule:   ".gitconfig",
		keyRule:      ".pem .key .ppk .p8 .pk8 .der .priv .kubeconfig .ovpn",
		storeRule:    ".p12 .pfx .jks .jceks .keystore .keytab .kdbx .tfstate .publishsettings",
	})
	byDirectoryAndName = index(map[Rule]string{
		jsonRule:     ".claude/settings.json .claude/settings.local.json .gemini/settings.json .docker/config.json",
		settingsRule: ".codex/config.toml .bundle/config",
	})
	// credentialDirs hold little else, so every file below one is judged.
	credentialDirs = []string{"/.ssh/", "/.aws/", "/.azure/", "/.kube/", "/.gcloud/", "/.config/gcloud/", "/.oci/", "/.secrets/"}
	// backupSuffixes are what people and editors add to the name of a copy.
	backupSuffixes = []string{"~", ".bak", ".backup", ".old", ".orig", ".save", ".tmp", ".swp", ".swo"}
	keyEndings     = []string{"_rsa", "_dsa", "_ecdsa", "_ed25519", "_ecdsa_sk", "_ed25519_sk"}
	// hints make a file with one of hintedExtensions worth reading.
	hints            = []string{"key", "secret", "cred", "token", "auth", "account", "adminsdk", "kube", "private", "deploy"}
	hintedExtensions = []string{"", ".json", ".txt", ".yaml", ".yml", ".csv", ".asc", ".conf"}
)

func containsAny(s string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(s, part) })
}

// fold returns a path as a file system that ignores case compares it. To one, ſ is an s, and an invisible character is nothing.
func fold(file string) string {
	if !strings.ContainsFunc(file, func(r rune) bool { return r > unicode.MaxASCII }) {
		return strings.ToLower(file)
	}
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			return -1
		}
		return r
	}, cases.Fold().String(file))
}

// RuleFor returns the rule of a file, which starts with /, in the volume whose path on the host is top.
func RuleFor(top, file string) Rule {
	file = fold(file)
	dir, name := path.Split(fold(top) + file)
	name = originalName(name)
	if inGitDir(dir) {
		if rule := gitRule(dir, name); !rule.IsZero() || strings.Contains(dir, ".git/refs/") {
			return rule
		}
	}
	if policy.InDependencies(file) { // the keys in published packages are test fixtures
		return Rule{}
	}
	if rule, ok := byName[name]; ok {
		return rule
	}
	if rule, ok := byDirectoryAndName[path.Base(dir)+"/"+name]; ok {
		return rule
	}
	extension := path.Ext(name)
	switch rule, ok := byExtension[extension]; {
	case ok:
		return rule
	case isEnvVariant(name):
		return envRule
	case slices.ContainsFunc(keyEndings, func(ending string) bool { return strings.HasSuffix(name, ending) }), inCredentialDir(top, file):
		return keyRule
	case slices.Contains(hintedExtensions, extension) && containsAny(name, hints):
		return hintRule
	case extension == ".json":
		return anyJSONRule
	}
	return Rule{}
}

// originalName returns the name of the file that a backup or a swap file was made from.
func originalName(name string) string {
	for _, suffix := range backupSuffixes {
		if original, ok := strings.CutSuffix(name, suffix); ok && original != "" {
			return originalName(original)
		}
	}
	return name
}

// isEnvVariant is true of .env.local, .env-prod and app.env.production, and not of source code such as config.env.ts.
func isEnvVariant(name string) bool {
	for _, base := range []string{".env", ".envrc", ".dev.vars"} {
		if rest, ok := strings.CutPrefix(name, base); ok && strings.IndexAny(rest, ".-_") == 0 {
			return true
		}
	}
	_, stage, _ := strings.Cut(name, ".env.")
	return slices.Contains([]string{"local", "dev", "development", "test", "staging", "prod", "production"}, stage)
}

func inGitDir(dir string) bool {
	return strings.Contains(dir, ".git/") || strings.Contains(dir, "/.bare/")
}

// inCredentialDir counts the volume's own name, and not the directories far above it.
func inCredentialDir(top, file string) bool {
	return containsAny("/"+fold(path.Base(top))+file, credentialDirs) || strings.HasSuffix(top, "/.config/gcloud")
}

func gitRule(dir, name string) Rule {
	switch {
	case name == "fetch_head", strings.Contains(dir, "/logs/refs/"), strings.HasSuffix(dir, "/logs/") && strings.HasPrefix(name, "head"):
		return logRule
	case strings.Contains(dir, ".git/refs/"):
	case name == "config.lock", name == "config.worktree.lock":
		return lockRule
	case name == "config", name == "config.worktree", name == "config.local":
		return configRule
	}
	return Rule{}
}

// nameSteersRules reports whether a directory's name is part of some rule, so that renaming it can change the rules below it.
func nameSteersRules(dir string) bool {
	name := fold(path.Base(dir))
	return strings.HasPrefix(name, ".") || inGitDir(fold(dir)+"/") ||
		policy.LeadsToDependencies(name) || slices.ContainsFunc(credentialDirs, func(known string) bool { return strings.Contains(known, "/"+name+"/") })
}
