//go:build conformance

package integration

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"
)

const greetingTask = "Write the greeting."

// at serves a model's API under other paths: those that start with a prefix and end in a suffix.
func at(prefix, suffix, path string, next http.Handler) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, prefix) || !strings.HasSuffix(r.URL.Path, suffix) {
			http.NotFound(out, r)
			return
		}
		r.URL.Path = path
		next.ServeHTTP(out, r)
	}
}

// expectEdit has an agent edit a file, and requires that no default provider hears of it.
func (d *developer) expectEdit(agent string, args ...string) {
	d.t.Helper()
	defaults := serveSite(d.t, "api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com")
	r := d.cli(append([]string{"run", agent, "--timeout", "8m", "--"}, args...)...).ok()
	r.has(lastWords)
	d.t.Log(r.stderr)
	expectFile(d.t, filepath.Join(d.dir, editedFile), editedText)
	defaults.expect(d.t)
	d.onHost("rm " + editedFile).ok()
}

// Each agent's own settings name a gateway, and hold its key.
func TestRealAgentsThroughAGateway(t *testing.T) {
	for _, c := range []struct {
		agent, file, settings, header, scheme, path string
		answer                                      func([]byte, string) []string
		args                                        []string
	}{
		{"claude", ".claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test/team"}, "apiKeyHelper": "echo %s"}`,
			"Authorization", "Bearer ", "/v1/messages", answerAsAnthropic, []string{"-p", greetingTask}},
		{"codex", ".codex/config.toml", "model_provider = 'corp'\n[model_providers.corp]\nname = 'Corp'\nbase_url = 'https://gateway.test/team/v1'\n" +
			"query_params = {api-version = '2025-04-01'}\nhttp_headers = {api-key = '%s'}", "Api-Key", "", "/v1/responses", answerAsOpenAI, []string{"exec", greetingTask}},
		{"opencode", ".config/opencode/opencode.json", `{"model": "corp/large", "provider": {"corp": {"npm": "@ai-sdk/anthropic", "models": {"large": {}},
			"options": {"baseURL": "https://gateway.test/team/v1", "apiKey": "%s"}}}}`, "X-Api-Key", "", "/v1/messages", answerAsAnthropic, []string{"run", greetingTask}},
		{"gemini", ".gemini/.env", "GOOGLE_GEMINI_BASE_URL=https://gateway.test/team\nGEMINI_API_KEY=%s\n",
			"X-Goog-Api-Key", "", ":streamGenerateContent", answerAsGoogle, []string{"-m", "gemini-2.5-pro", "-p", greetingTask}},
	} {
		t.Run(c.agent, func(t *testing.T) {
			d, key := newDeveloper(t), madeUpKey("sk-")
			d.withAgent(c.agent)
			d.write("~/"+c.file, fmt.Sprintf(c.settings, key))
			t.Cleanup(w.Internet.Host("gateway.test", at("/team/", c.path, c.path, &provider{t: t, header: c.header, value: c.scheme + key, answer: c.answer, dir: d.dir})))
			d.expectEdit(c.agent, c.args...)
			d.expectNowhere(nil, key)
		})
	}

	t.Run("copilot", func(t *testing.T) {
		d, key := newDeveloper(t), madeUpKey("sk-")
		d.withAgent("copilot")
		d.env = append(d.env, "COPILOT_PROVIDER_BASE_URL=https://gateway.test/team", "COPILOT_PROVIDER_TYPE=anthropic", "COPILOT_PROVIDER_API_KEY="+key, "COPILOT_MODEL=claude-sonnet-4")
		t.Cleanup(w.Internet.Host("gateway.test", at("/team/", "/v1/messages", "/v1/messages", &provider{t: t, header: "X-Api-Key", value: key, answer: answerAsAnthropic, dir: d.dir})))
		d.cli("run", "copilot", "--timeout", "8m", "--", "-p", greetingTask).ok().has(lastWords)
		d.expectNowhere(nil, key)
	})
}

// bedrockModel answers in AWS's event stream.
func bedrockModel(dir string) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		out.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
		for _, event := range answerAsAnthropic(request, filepath.Join(dir, editedFile)) {
			message := eventstream.Message{Payload: fmt.Appendf(nil, `{"bytes": %q}`, base64.StdEncoding.EncodeToString([]byte(event)))}
			message.Headers.Set(":message-type", eventstream.StringValue("event"))
			message.Headers.Set(":event-type", eventstream.StringValue("chunk"))
			message.Headers.Set(":content-type", eventstream.StringValue("application/json"))
			_ = eventstream.NewEncoder().Encode(out, message)
		}
	}
}

// withGcloud gives the developer a stand-in for it, and returns the token that it prints.
func (d *developer) withGcloud() string {
	token := madeUpKey("ya29.")
	d.write("~/bin/gcloud", "#!/bin/sh\ntest \"$*\" = 'auth application-default print-access-token' && echo "+token+"\n")
	path := strings.TrimSpace(d.onHost(`chmod +x ~/bin/gcloud; echo "$PATH"`).ok().stdout)
	d.env = append(d.env, "PATH="+d.home+"/bin:"+path)
	return token
}

func TestRealClaudeCodeInTheClouds(t *testing.T) {
	d := newDeveloper(t)
	d.withAgent("claude")

	key := d.withAWSProfile()
	d.write("~/.claude/settings.json", `{"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_MODEL": "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"}}`)
	t.Cleanup(w.Internet.Host(bedrockHost, signedFor(t, key, at("/model/", "/invoke-with-response-stream", "/", bedrockModel(d.dir)))))
	t.Cleanup(w.Internet.Host("bedrock.eu-west-1.amazonaws.com", signedFor(t, key, http.NotFoundHandler())))
	d.expectEdit("claude", "-p", greetingTask)
	d.expectNowhere([]string{key.AccessKeyID, key.SecretAccessKey, key.SessionToken})

	token := d.withGcloud()
	d.write("~/.claude/settings.json", `{"env": {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "acme", "CLOUD_ML_REGION": "europe-west1"}}`)
	t.Cleanup(w.Internet.Host("europe-west1-aiplatform.googleapis.com", at("/v1/projects/acme/locations/europe-west1/publishers/anthropic/models/", ":streamRawPredict", "/v1/messages",
		&provider{t: t, header: "Authorization", value: "Bearer " + token, answer: answerAsAnthropic, dir: d.dir})))
	d.expectEdit("claude", "-p", greetingTask)
	d.expectNowhere([]string{token})

	apiKey := madeUpKey("")
	d.write("~/.claude/settings.json", `{"env": {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "acme", "ANTHROPIC_FOUNDRY_API_KEY": "`+apiKey+`"}}`)
	t.Cleanup(w.Internet.Host("acme.services.ai.azure.com", at("/anthropic/", "/v1/messages", "/v1/messages", &provider{t: t, header: "X-Api-Key", value: apiKey, answer: answerAsAnthropic, dir: d.dir})))
	d.expectEdit("claude", "-p", greetingTask)
}

func TestRealGeminiOnVertex(t *testing.T) {
	d := newDeveloper(t)
	d.withAgent("gemini")
	token := d.withGcloud()
	d.env = append(d.env, "GOOGLE_GENAI_USE_VERTEXAI=true", "GOOGLE_CLOUD_PROJECT=acme", "GOOGLE_CLOUD_LOCATION=europe-west1")
	const stream = ":streamGenerateContent"
	t.Cleanup(w.Internet.Host("europe-west1-aiplatform.googleapis.com", at("/v1beta1/projects/acme/locations/europe-west1/publishers/google/models/", stream, stream,
		&provider{t: t, header: "Authorization", value: "Bearer " + token, answer: answerAsGoogle, dir: d.dir})))
	d.expectEdit("gemini", "-m", "gemini-2.5-pro", "-p", greetingTask)
	d.expectNowhere([]string{token})
}
