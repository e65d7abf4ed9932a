package login

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/agentvm/agentvm/launcher/jsonfile"
	"github.com/agentvm/agentvm/policy/signin"
)

// format is how an agent stores one flow's login.
type format struct {
	flow *signin.Flow
	// slot is the same for flows of which the agent uses one at a time.
	slot string
	// file is the path in a home. A variable can move its directory on the host.
	file    string
	movedBy relocation
	cipher  func(host, user string) jsonfile.Cipher
	// read returns no access token if the file has no such login.
	read func(*jsonfile.Object) Login
	// write sets the login's fields, and leaves all others. It is nil if a guest gets the placeholder in variable instead.
	write    func(*jsonfile.Object, Login)
	variable string
	// remove takes the login out.
	remove func(*jsonfile.Object)
}

// relocation says that a variable takes the place of the start of a path in a home.
type relocation struct{ variable, replaces string }

// formats has one for each flow. Within a slot, the first counts.
var formats = append([]format{
	{
		flow: signin.Claude, slot: "claude", file: ".claude/.credentials.json", movedBy: relocation{"CLAUDE_CONFIG_DIR", ".claude/"},
		read: readClaude, write: writeClaude, remove: deleting("claudeAiOauth"),
	},
	keyAt("primaryApiKey", format{flow: signin.ClaudeKey, slot: "claude", file: ".claude.json", movedBy: relocation{"CLAUDE_CONFIG_DIR", ""}}),
	{
		flow: signin.Codex, slot: "codex", file: codexFile, movedBy: codexHome,
		read: readCodex, write: writeCodex, remove: func(o *jsonfile.Object) { removeCodex(o, "chatgpt", "tokens", "last_refresh") },
	},
	{
		flow: signin.CodexKey, slot: "codex", file: codexFile, movedBy: codexHome,
		read: readCodexKey, write: writeCodexKey, remove: func(o *jsonfile.Object) { removeCodex(o, "apikey", codexKeyField) },
	},
	{
		flow: signin.Gemini, slot: "gemini", file: ".gemini/oauth_creds.json", movedBy: geminiHome,
		read: readGemini, write: writeGemini, remove: deleting("access_token", "refresh_token", "id_token", "scope", "token_type", "expiry_date"),
	},
	{
		flow: signin.GeminiKey, slot: "gemini key", file: ".gemini/gemini-credentials.json", movedBy: geminiHome, cipher: newGeminiCipher, variable: "GEMINI_API_KEY",
		read: keyIn("gemini-cli-api-key.default-api-key|@fromstr|token.accessToken"), remove: deleting("gemini-cli-api-key"),
	},
	{
		flow: signin.Copilot, slot: "copilot", file: ".copilot/config.json", movedBy: relocation{"COPILOT_HOME", ".copilot/"}, variable: "COPILOT_GITHUB_TOKEN",
		read: readCopilot, remove: func(o *jsonfile.Object) { o.Delete(copilotEntries(o)...) },
	},
	openCodeOAuth(signin.OpenCodeOpenAI, "openai"),
	openCodeKey(signin.OpenCodeOpenAIKey, "openai"),
	openCodeOAuth(signin.OpenCodeCopilot, "github-copilot"),
	openCodeKey(signin.OpenCodeAnthropicKey, "anthropic"),
	openCodeKey(signin.OpenCodeGoogleKey, "google"),
	openCodeKey(signin.OpenCodeZenKey, "opencode"),
	openCodeKey(signin.OpenCodeOpenRouterKey, "openrouter"),
}, openCodeKeys()...)

func openCodeKeys() (all []format) {
	for _, flow := range signin.OpenCodeKeys {
		all = append(all, openCodeKey(flow, flow.Provider))
	}
	return all
}

func formatOf(flow *signin.Flow) format {
	for _, f := range formats {
		if f.flow == flow {
			return f
		}
	}
	panic("the flow " + flow.Secret + " has no format")
}

func deleting(paths ...string) func(*jsonfile.Object) {
	return func(o *jsonfile.Object) { o.Delete(paths...) }
}

func keyIn(path string) func(*jsonfile.Object) Login {
	return func(o *jsonfile.Object) Login { return Login{Tokens: signin.Tokens{Access: o.Get(path).Str}} }
}

// keyAt completes the format of a key that is one field.
func keyAt(path string, f format) format {
	f.read, f.remove = keyIn(path), deleting(path)
	f.write = func(o *jsonfile.Object, l Login) { jsonfile.Set(o, path, l.Access) }
	return f
}

func fromMilliseconds(n int64) time.Time {
	if n <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(n).UTC()
}

func inMilliseconds(t time.Time) int64 { return max(t.UnixMilli(), 0) }

// maxDetailBytes bounds what a guest's file can add to the store.
const maxDetailBytes = 200

func readDetails(o *jsonfile.Object, parent string, names ...string) map[string]string {
	details := map[string]string{}
	for _, name := range names {
		if value := o.Get(parent + "." + name).Str; value != "" && len(value) <= maxDetailBytes {
			details[name] = value
		}
	}
	return details
}

// writeDetails removes those that the login lacks, since they are another account's.
func writeDetails(o *jsonfile.Object, parent string, l Login, names ...string) {
	for _, name := range names {
		if value := l.Details[name]; value != "" {
			jsonfile.Set(o, parent+"."+name, value)
		} else {
			o.Delete(parent + "." + name)
		}
	}
}

var claudeDetails = []string{"subscriptionType", "subscriptionTypeSource", "rateLimitTier", "accountUuid", "organizationUuid"}

func readClaude(o *jsonfile.Object) Login {
	entry := o.Get("claudeAiOauth")
	scopes := o.Strings("claudeAiOauth.scopes")
	return Login{Details: readDetails(o, "claudeAiOauth", claudeDetails...), Tokens: signin.Tokens{
		Access: entry.Get("accessToken").Str, Refresh: entry.Get("refreshToken").Str, Scope: strings.Join(scopes, " "), Expires: fromMilliseconds(entry.Get("expiresAt").Int()),
	}}
}

func writeClaude(o *jsonfile.Object, l Login) {
	jsonfile.Set(o, "claudeAiOauth.accessToken", l.Access)
	jsonfile.Set(o, "claudeAiOauth.refreshToken", l.Refresh)
	if jsonfile.Set(o, "claudeAiOauth.scopes", strings.Fields(l.Scope)); l.Expires.IsZero() {
		o.Delete("claudeAiOauth.expiresAt")
	} else {
		jsonfile.Set(o, "claudeAiOauth.expiresAt", inMilliseconds(l.Expires))
	}
	// It is that of the refresh token which has been replaced.
	o.Delete("claudeAiOauth.refreshTokenExpiresAt")
	writeDetails(o, "claudeAiOauth", l, claudeDetails...)
}

const codexFile, codexKeyField = ".codex/auth.json", "OPENAI_API_KEY"

var (
	codexHome  = relocation{"CODEX_HOME", ".codex/"}
	geminiHome = relocation{"GEMINI_CLI_HOME", ""}
)

// chatGPTAccount returns the workspace that a login is for. name is the detail in which the agent keeps it.
func chatGPTAccount(l Login, name string) string {
	if account := l.Details[name]; account != "" {
		return account
	}
	for _, token := range []string{l.ID, l.Access} {
		var auth struct {
			Account string `json:"chatgpt_account_id"`
		}
		if claims, _ := signin.ClaimsOf(token); json.Unmarshal(claims[openAIClaim], &auth) == nil && auth.Account != "" {
			return auth.Account
		}
	}
	return ""
}

func readCodex(o *jsonfile.Object) Login {
	entry := o.Get("tokens")
	access := entry.Get("access_token").Str
	return Login{Details: readDetails(o, "tokens", "account_id"), Tokens: signin.Tokens{
		Access: access, Refresh: entry.Get("refresh_token").Str, ID: entry.Get("id_token").Str, Expires: signin.ExpiryOf(access),
	}}
}

func writeCodex(o *jsonfile.Object, l Login) {
	jsonfile.Set(o, "auth_mode", "chatgpt")
	jsonfile.Set(o, "tokens.id_token", l.ID)
	jsonfile.Set(o, "tokens.access_token", l.Access)
	jsonfile.Set(o, "tokens.refresh_token", l.Refresh)
	jsonfile.Set(o, "tokens.account_id", chatGPTAccount(l, "account_id"))
	if !l.Renewed.IsZero() {
		jsonfile.Set(o, "last_refresh", l.Renewed.Format(time.RFC3339))
	}
}

var readCodexKey = keyIn(codexKeyField)

func writeCodexKey(o *jsonfile.Object, l Login) {
	jsonfile.Set(o, "auth_mode", "apikey")
	jsonfile.Set(o, codexKeyField, l.Access)
}

// removeCodex leaves no file without a login, which Codex would take for a broken one.
func removeCodex(o *jsonfile.Object, mode string, paths ...string) {
	if o.Delete(paths...); o.Get("auth_mode").Str == mode {
		o.Delete("auth_mode")
	}
	if readCodexKey(o).Access == "" {
		o.Delete(codexKeyField)
	}
}

func readGemini(o *jsonfile.Object) Login {
	return Login{Tokens: signin.Tokens{
		Access: o.Get("access_token").Str, Refresh: o.Get("refresh_token").Str, ID: o.Get("id_token").Str, Scope: o.Get("scope").Str,
		Expires: fromMilliseconds(o.Get("expiry_date").Int()),
	}}
}

func writeGemini(o *jsonfile.Object, l Login) {
	for _, field := range [][2]string{{"access_token", l.Access}, {"refresh_token", l.Refresh}, {"id_token", l.ID}, {"scope", l.Scope}, {"token_type", "Bearer"}} {
		if field[1] != "" {
			jsonfile.Set(o, field[0], field[1])
		}
	}
	jsonfile.Set(o, "expiry_date", inMilliseconds(l.Expires))
}

// copilotEntries returns the paths that hold the token of the current user at github.com, in newer and older releases.
func copilotEntries(o *jsonfile.Object) (paths []string) {
	user := o.Get("lastLoggedInUser")
	if !user.Exists() {
		user = o.Get("last_logged_in_user")
	}
	if user.Get("host").Str != "https://github.com" {
		return nil
	}
	name := "https://github.com:" + user.Get("login").Str
	for _, table := range []string{"authTokens", "copilotTokens", "copilot_tokens"} {
		paths = append(paths, table+"."+jsonfile.Key(name), table+"."+jsonfile.Key(name+":github"))
	}
	return paths
}

func readCopilot(o *jsonfile.Object) Login {
	for _, path := range copilotEntries(o) {
		if token := o.Get(path).Str + o.Get(path+".token").Str; token != "" {
			return Login{Tokens: signin.Tokens{Access: token}}
		}
	}
	return Login{}
}

const openCodeFile = ".local/share/opencode/auth.json"

func openCodeEntry(flow *signin.Flow, provider, kind string) format {
	return format{
		flow: flow, slot: "opencode " + provider, file: openCodeFile, movedBy: relocation{"XDG_DATA_HOME", ".local/share/"},
		remove: func(o *jsonfile.Object) {
			if o.Get(provider+".type").Str == kind {
				o.Delete(provider)
			}
		},
	}
}

func openCodeKey(flow *signin.Flow, provider string) format {
	f := openCodeEntry(flow, provider, "api")
	f.read = keyIn(provider + ".key")
	f.write = func(o *jsonfile.Object, l Login) {
		jsonfile.Set(o, provider+".type", "api")
		jsonfile.Set(o, provider+".key", l.Access)
	}
	return f
}

// openCodeOAuth is for an entry that has a token which never expires as its refresh token too.
func openCodeOAuth(flow *signin.Flow, provider string) format {
	f := openCodeEntry(flow, provider, "oauth")
	f.read = func(o *jsonfile.Object) Login {
		entry := o.Get(provider)
		switch refresh := entry.Get("refresh").Str; {
		case entry.Get("enterpriseUrl").Str != "":
			return Login{} // it is for another host than the flow's
		case flow.ClientID == "":
			return Login{Tokens: signin.Tokens{Access: refresh}}
		default:
			return Login{Details: readDetails(o, provider, "accountId"), Tokens: signin.Tokens{
				Access: entry.Get("access").Str, Refresh: refresh, Expires: fromMilliseconds(entry.Get("expires").Int()),
			}}
		}
	}
	f.write = func(o *jsonfile.Object, l Login) {
		if flow.ClientID == "" {
			l.Refresh, l.Expires = l.Access, time.Time{}
		}
		jsonfile.Set(o, provider+".type", "oauth")
		jsonfile.Set(o, provider+".refresh", l.Refresh)
		jsonfile.Set(o, provider+".access", l.Access)
		jsonfile.Set(o, provider+".expires", inMilliseconds(l.Expires))
		if account := chatGPTAccount(l, "accountId"); account != "" {
			jsonfile.Set(o, provider+".accountId", account)
		}
	}
	return f
}
