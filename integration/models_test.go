//go:build conformance

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

// The mock models ask for this edit, and then say that they are done.
const (
	editedFile = "greeting.txt"
	editedText = "written by the agent\n"
	lastWords  = "The file is written."
)

// provider is a model's API, which takes one key in one header.
type provider struct {
	t             *testing.T
	header, value string
	// answer returns the events of a stream, each a JSON object. dir is where the agent works.
	answer func(request []byte, file string) []string
	dir    string

	mu sync.Mutex
	// turns are the transports over which the model was asked.
	turns []string
}

func (p *provider) note(transport string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns = append(p.turns, transport)
}

func (p *provider) expectTurns(transport string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.turns) < 2 || slices.ContainsFunc(p.turns, func(turn string) bool { return turn != transport }) {
		p.t.Errorf("the model was asked with the key over %q, want %s at least twice", p.turns, transport)
	}
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path != "/v1/messages" && r.URL.Path != "/v1/responses" && !strings.HasSuffix(r.URL.Path, ":streamGenerateContent"):
		http.NotFound(w, r)
	case r.Header.Get(p.header) != p.value:
		p.t.Errorf("%s came with %s: %q", r.URL, p.header, r.Header.Get(p.header))
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method == http.MethodGet:
		p.serveSocket(w, r)
	default:
		request, _ := io.ReadAll(r.Body)
		p.note("events")
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range p.answer(request, path.Join(p.dir, editedFile)) {
			var kind struct{ Type string }
			_ = json.Unmarshal([]byte(event), &kind)
			if kind.Type != "" {
				fmt.Fprintln(w, "event:", kind.Type)
			}
			fmt.Fprintf(w, "data: %s\n\n", event)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func (p *provider) serveSocket(w http.ResponseWriter, r *http.Request) {
	conn, _, _, err := ws.UpgradeHTTP(r, w)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		request, err := wsutil.ReadClientText(conn)
		if err != nil {
			return
		}
		p.note("websocket")
		for _, event := range p.answer(request, path.Join(p.dir, editedFile)) {
			_ = wsutil.WriteServerText(conn, []byte(event))
		}
	}
}

func inJSON[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// answerAsAnthropic follows the Messages API.
func answerAsAnthropic(request []byte, file string) []string {
	block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":"`+lastWords+`"}`, "end_turn"
	// Those are Claude Code's and OpenCode's.
	for tool, parameter := range map[string]string{"Write": "file_path", "write": "filePath"} {
		if bytes.Contains(request, []byte(`"name":"`+tool+`"`)) && !bytes.Contains(request, []byte(`"type":"tool_result"`)) {
			input := inJSON(map[string]string{parameter: file, "content": editedText})
			block, stop = `{"type":"tool_use","id":"toolu_1","name":"`+tool+`","input":{}}`, "tool_use"
			delta = `{"type":"input_json_delta","partial_json":` + inJSON(input) + `}`
		}
	}
	return []string{
		`{"type":"message_start","message":{"id":"msg_` + stop + `","type":"message","role":"assistant","model":"mock","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	}
}

// answerAsOpenAI follows the Responses API.
func answerAsOpenAI(request []byte, file string) []string {
	events := []string{`{"type":"response.created","response":{"id":"resp_1"}}`}
	item := `{"type":"message","id":"msg_1","role":"assistant","content":[{"type":"output_text","text":"` + lastWords + `"}]}`
	if !bytes.Contains(request, []byte(`"call_1"`)) {
		arguments := inJSON(map[string]string{"cmd": "printf '" + editedText + "' > " + shellescape.Quote(file)})
		item = `{"type":"function_call","id":"fc_1","call_id":"call_1","name":"exec_command","arguments":` + inJSON(arguments) + `}`
	}
	// OpenCode has other tools, and builds each item from the events before its last.
	if bytes.Contains(request, []byte(`"name":"bash"`)) {
		item = strings.NewReplacer(`"exec_command"`, `"bash","status":"completed"`, `{\"cmd\":`, `{\"description\":\"Write\",\"command\":`).Replace(item)
		events = append(events, `{"type":"response.output_item.added","output_index":0,"item":`+item+`}`)
		if strings.Contains(item, lastWords) {
			events = append(events, `{"type":"response.output_text.delta","item_id":"msg_1","output_index":0,"content_index":0,"delta":"`+lastWords+`"}`)
		}
	}
	// Codex warms a socket up with a request that is to get no output.
	if !bytes.Contains(request, []byte(`"generate":false`)) {
		events = append(events, `{"type":"response.output_item.done","output_index":0,"item":`+item+`}`)
	}
	return append(events, `{"type":"response.completed","response":{"id":"resp_1","usage":{"input_tokens":1,"output_tokens":1,"total_tokens":2}}}`)
}

// answerAsGoogle follows the Gemini API.
func answerAsGoogle(request []byte, file string) []string {
	part := `{"text":"` + lastWords + `"}`
	if !bytes.Contains(request, []byte(`"functionResponse"`)) {
		part = `{"functionCall":{"name":"write_file","args":` + inJSON(map[string]string{"file_path": file, "content": editedText}) + `}}`
	}
	return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}]}`}
}
