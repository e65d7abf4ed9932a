package callees

import (
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

// The steps of a workflow are in sh, PowerShell, Groovy or JavaScript, with the CI system's own expressions among them.
// A parser of any one of those would refuse the rest, so this file only splits commands and words.

// unknown stands for the value of a variable or an expression.
const unknown = "\x00"

// maxNesting bounds commands inside commands.
const maxNesting = 4

var (
	expansion    = lazy.Regexp(`\$\{\{.*?\}\}|\$\{[^}\n]*\}|\$(?:env:)?\w+`)
	substitution = lazy.Regexp(`\$\([^()]*\)`)
	// token is a comment, an array, a word or a separator.
	token   = lazy.Regexp(`#.*|\w+\+?=\([^()]*\)|(?:"[^"\n]+"|'[^'\n]+'|[^\s;&|()"'` + "`" + `])+|[\n;&|()` + "`" + `]`)
	quoted  = lazy.Regexp(`"([^"]*)"|'([^']*)'`)
	hereDoc = lazy.Regexp(`\b(?:cat|tee)\b.*<<-?\s*['"]?(\w+)`)
	// functionCall has a function's name and its first argument. One that is not a runner only reads or writes a file.
	functionCall = lazy.Regexp(`\b(\w+)\(\s*['"]([^'"\s]+)['"]`)
	runner       = lazy.Regexp(`^(?:require|import|load|sh|bat|pwsh|powershell|system|call|(?:exec|spawn|run)\w*)$`)
	// testFile is the project's own code, whatever runs it.
	testFile = lazy.Regexp(`^test_.*\.(?:py|rb)$|_(?:test|spec)\.(?:py|rb|[jt]s)$|\.(?:test|spec)\.[cm]?[jt]s$`)
	// beforeCommand is a word that the name of a command can follow.
	beforeCommand = lazy.Regexp(`^(?:-.*|\w+\+?=.*|\d[\d.]*[smh]?|\x00|[!{]|if|then|elif|else|do|while|until|sudo|env|time|timeout|exec|command|nohup|nice|retry|` +
		`xargs|xvfb-run|npx|bunx|pnpm|yarn|uv|uvx|poetry|pipenv|pdm|hatch|bundle|run|call)$`)
	shell       = lazy.Regexp(`^(?:(?:ba|da|z|k)?sh|source|\.|bat|pwsh|powershell)$`)
	interpreter = lazy.Regexp(`^(?:python[\d.]*|node|deno|bun|tsx|ts-node|zx|ruby|perl|php|lua|Rscript|groovy|load)$`)
)

var (
	shellExtensions  = []string{".sh", ".bash", ".zsh", ".ps1", ".bat", ".cmd"}
	scriptExtensions = []string{".py", ".js", ".cjs", ".mjs", ".ts", ".mts", ".rb", ".pl", ".php", ".lua", ".r", ".groovy"}
)

// IsShell reports whether [InScript] can read a file.
func IsShell(file, text string) bool {
	first, _, _ := strings.Cut(text, "\n")
	if line, ok := strings.CutPrefix(first, "#!"); ok {
		return slices.ContainsFunc(strings.Fields(line), func(word string) bool { return shell().MatchString(path.Base(word)) })
	}
	return hasExtension(file, shellExtensions...) || hasExtension(file, "", ".groovy", ".jenkinsfile")
}

// withoutData joins continued lines, and drops the texts that a script only prints or writes.
func withoutData(text string) string {
	var kept strings.Builder
	end := ""
	for line := range strings.Lines(strings.NewReplacer("\ufeff", "", "\\\r\n", " ", "\\\n", " ", " `\r\n", " ", " `\n", " ", ".\\", "./").Replace(text)) {
		if end == "" {
			kept.WriteString(line)
			if match := hereDoc().FindStringSubmatch(line); match != nil {
				end = match[1]
			}
		} else if strings.TrimSpace(line) == end {
			end = ""
		}
	}
	return kept.String()
}

// withoutReadFiles drops the first argument of a call such as open('src/a.py'), which would look like a command in a subshell.
// It gives a required module the extension that Node.js would.
func withoutReadFiles(text string) string {
	return functionCall().ReplaceAllStringFunc(text, func(call string) string {
		match := functionCall().FindStringSubmatch(call)
		switch name, file := match[1], match[2]; {
		case name == "require" && strings.HasPrefix(file, "./") && path.Ext(file) == "":
			return strings.Replace(call, file, file+".js", 1)
		case runner().MatchString(name) || hasExtension(file, shellExtensions...):
			return call
		}
		return match[1] + "(_"
	})
}

func (f *Found) script(text string, depth int) {
	if depth > maxNesting {
		return
	}
	text = expansion().ReplaceAllString(withoutReadFiles(withoutData(text)), unknown)
	for range maxNesting {
		text = substitution().ReplaceAllStringFunc(text, func(inner string) string {
			f.script(inner[1:], depth+1)
			return unknown
		})
	}
	var words []string
	for _, word := range append(token().FindAllString(text, -1), "\n") {
		switch {
		case len(word) == 1 && strings.ContainsAny(word, "\n;&|()`"):
			f.command(words, depth)
			words = words[:0]
		case word[0] != '#':
			words = append(words, quoted().ReplaceAllString(word, "$1$2"))
		}
	}
}

// valueOptions are the common options of interpreters and their launchers whose value is the next word.
var valueOptions = strings.Fields(`--import --loader --require --config --env-file --tsconfig --with --with-requirements --python --group --extra -W -X`)

// withoutOptionValues keeps a script, as in node --require ./setup.js.
func withoutOptionValues(words []string) (kept []string) {
	for i, word := range words {
		if i == 0 || isScript(word) || !slices.Contains(valueOptions, words[i-1]) {
			kept = append(kept, word)
		}
	}
	return kept
}

func (f *Found) command(words []string, depth int) {
	words = withoutOptionValues(words)
	start := slices.IndexFunc(words, func(word string) bool { return !beforeCommand().MatchString(word) })
	if start < 0 {
		return
	}
	name, args := words[start], words[start+1:]
	switch base := path.Base(name); {
	case (name == "cd" || name == "pushd") && len(args) > 0:
		f.addDir(args[0])
	case shell().MatchString(base):
		f.shellArgs(args, depth)
	case interpreter().MatchString(base):
		f.interpreterArgs(args)
	case isScript(name):
		f.add(name, Script)
	case strings.Contains(name, "/") && path.Ext(name) != "":
		f.add(name, Command)
	case strings.Contains(name, "/"):
		f.add(name, Program)
	}
}

func isScript(file string) bool {
	return hasExtension(file, shellExtensions...) || hasExtension(file, scriptExtensions...)
}

// shellArgs takes the first operand for a script's path, or for a command as after -c and in a Jenkinsfile.
func (f *Found) shellArgs(args []string, depth int) {
	for i, arg := range args {
		switch {
		case arg == "-n":
			return // it only checks the syntax
		case strings.HasPrefix(arg, "-") || arg == "script:" || i > 0 && strings.HasPrefix(args[i-1], "-") && strings.HasSuffix(args[i-1], "o"):
			continue
		case strings.ContainsAny(arg, " ;&|"):
			f.script(arg, depth+1)
			if !isScript(arg) || strings.ContainsAny(arg, ";&|") {
				return
			}
		}
		f.addOperand(arg)
		return
	}
}

func (f *Found) interpreterArgs(args []string) {
	for _, arg := range args {
		switch {
		case slices.Contains([]string{"-m", "-c", "-e", "-p", "-l", "--eval", "--test", "--check"}, arg):
			return // no script follows
		case !strings.HasPrefix(arg, "-") && arg != "run":
			f.addOperand(arg)
			return
		}
	}
}

func (f *Found) addOperand(file string) {
	if isScript(file) {
		f.add(file, Script)
	} else {
		f.add(file, Program)
	}
}
