package inspect

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/forge"
)

// Bounds on the memory that the checks of forges' requests take.
const (
	maxParsedRequests = 32
	maxAnswerBytes    = 1 << 20
)

// forgeState is what an exchange keeps of the checks for git, Git LFS and a limited token.
type forgeState struct {
	// transfer is set for a request that a Git LFS server has handed out.
	transfer *forge.Transfer
	// source is set if the response can hand out transfers.
	source *forge.Source
	// withheld says why the request goes without the token that it had.
	withheld error
	// parsing is set while the exchange holds one of the inspector's slots for a parsed body.
	parsing bool
}

// transferHeaders are those of the guest's that a transfer keeps.
var transferHeaders = []string{"Accept", "Accept-Encoding", "Content-Type", "Range", "User-Agent"}

// judgeTransfer takes over a request that is exactly one that a Git LFS server has handed out.
// That goes with the server's own headers, so no credential of the guest's is in it.
func (x *exchange) judgeTransfer(r *http.Request) (d policy.Destination, decision audit.Decision, isTransfer bool) {
	transfer, ok := x.transfers.Find(r)
	if !ok || x.JudgeTransfer == nil {
		return d, decision, false
	}
	header := http.Header{}
	for _, name := range transferHeaders {
		if value := r.Header.Get(name); value != "" {
			header.Set(name, value)
		}
	}
	r.Header = header
	if d, decision = x.judge(r, x.JudgeTransfer); d.Class != policy.Public && !transfer.MayBePrivate && x.OnlyGranted(d) {
		decision = decision.Refused("a public Git LFS server cannot send the sandbox to a " + string(d.Class) + " address")
	}
	x.transfer, x.guarded, x.swapped = &transfer, true, transfer.Header
	x.source = &forge.Source{URL: forge.URLOf(r), Authorization: transfer.Header.Get(policy.Authorization), MayBePrivate: transfer.MayBePrivate, Open: x.OpenForTransfers}
	if x.HasSecrets(d) || x.source.Authorization != "" {
		x.scrubber = x.brokered.currentScrubber()
	}
	return d, decision, true
}

// guardForge refuses a push before git has started to send it, and holds limited tokens to their repositories.
// rule is the one that allowed the request.
func (x *exchange) guardForge(here []key, r *http.Request, d policy.Destination, rule string) error {
	onlyGranted := x.OnlyGranted != nil && x.OnlyGranted(d)
	request := forge.Request{Request: r, To: d, Ask: func(body []byte) ([]byte, error) { return x.ask(r, body) }}
	limited := x.limitingKeys(here, request, onlyGranted)
	if len(limited) == 0 && !onlyGranted {
		return nil
	}
	if forge.NeedsBody(r) || r.ContentLength != 0 && slices.ContainsFunc(limited, func(k key) bool { return k.scope.UsesAPI(request) }) {
		if err := x.parsingRoom.Acquire(r.Context(), 1); err != nil {
			return err
		}
		x.parsing = true
	}
	intent, err := forge.IntentOf(r)
	if err != nil {
		return err
	}
	if intent.Push != "" {
		if _, push := x.Judge((&url.URL{Host: r.Host}).Hostname(), http.MethodPost, intent.Push); push.Verdict == audit.Blocked {
			return errors.New(push.Reason)
		}
	}
	if err := x.limitTokens(limited, request, intent); err != nil {
		return err
	}
	// Only a server that the policy names as an LFS server is believed about where its objects are.
	if intent.Batch && x.OpenForTransfers != nil && (strings.HasSuffix(rule, policy.LFSBatchPath+"$") || len(limited) > 0 && x.withheld == nil) {
		x.source = &forge.Source{
			URL: forge.URLOf(r), Authorization: x.swapped.Get(policy.Authorization), Uploads: !intent.Reads, MayBePrivate: d.Class != policy.Public, Open: x.OpenForTransfers,
		}
	}
	return nil
}

// limitingKeys returns the keys whose repositories a request must stay within.
func (x *exchange) limitingKeys(here []key, r forge.Request, onlyGranted bool) []key {
	used := slices.DeleteFunc(slices.Clone(here), func(k key) bool {
		return !k.limited || !slices.Contains(x.names, k.Name) || signin.IsCopilotToken(k.Name) && copilotNeeds(r)
	})
	if len(used) > 0 || !onlyGranted {
		return used
	}
	// A token's grants are not for another secret to use without its limits, nor for a credential in a request's body.
	if i := slices.IndexFunc(here, func(k key) bool { return k.limited && k.scope.UsesAPI(r) }); i >= 0 {
		return here[i : i+1]
	}
	return nil
}

func copilotNeeds(r forge.Request) bool {
	return len(methodOverrides(r.Request)) == 0 && signin.CopilotNeeds(r.To.Name.String(), r.Method, r.URL.EscapedPath())
}

// limitTokens refuses a request that is outside a token's repositories. One that only reads goes on without credentials.
func (x *exchange) limitTokens(limited []key, r forge.Request, intent forge.Intent) error {
	disguised := len(methodOverrides(r.Request)) > 0 || opensWebSocket(r.Request)
	for _, k := range limited {
		err := forge.ErrOutside
		if !disguised {
			err = k.scope.Judge(r)
		}
		if err == nil {
			continue
		}
		err = k.explainLimit(err)
		if disguised || !intent.Reads {
			return err
		}
		for name := range x.swapped {
			x.swapped[name] = nil
		}
		x.names, x.fetched, x.withheld = nil, nil, err
		break
	}
	return nil
}

func (k key) explainLimit(cause error) error {
	if len(k.scope) == 0 && signin.IsCopilotToken(k.Name) {
		return fmt.Errorf("the secret %s is sent to GitHub only for what Copilot needs; `--secret GITHUB_TOKEN=github.com` gives the sandbox a token for its origin", k.Name)
	}
	return fmt.Errorf("the secret %[1]s is limited to %[2]s, and %[3]w; `--secret-repository %[1]s=HOST/PATH` adds a repository, and `%[1]s=*` there lifts the limit", k.Name, k.scope, cause)
}

// releaseParsingRoom must follow [exchange.guardForge].
func (x *exchange) releaseParsingRoom() {
	if x.parsing {
		x.parsingRoom.Release(1)
	}
}

// ask posts JSON to a request's own URL, with its credentials. The guest never sees the answer.
func (x *exchange) ask(r *http.Request, body []byte) ([]byte, error) {
	question, err := http.NewRequestWithContext(r.Context(), http.MethodPost, "https://server"+r.URL.EscapedPath(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	question.Host, question.Header = r.Host, x.swapped.Clone()
	question.Header.Set("Content-Type", "application/json")
	response, err := x.upstream.RoundTrip(question)
	if err != nil {
		return nil, errors.New(x.scrubber.String(err.Error()))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		x.noteRejection(response)
		return nil, fmt.Errorf("it answered with the status %d", response.StatusCode)
	}
	return forge.ReadAll(response.Body, maxAnswerBytes)
}

// admitForge records the transfers that a response hands out, and says why a token was withheld from a server that wants one.
func (x *exchange) admitForge(r *http.Response) error {
	switch {
	case x.withheld != nil && r.StatusCode == http.StatusUnauthorized:
		refusal := x.decision.Refused(x.withheld.Error())
		x.reporter.Report(refusal)
		r.Body.Close()
		contentType, text := refusalBody(r.Request, refusal)
		r.StatusCode, r.Header, r.Trailer = http.StatusForbidden, http.Header{"Content-Type": {contentType}}, nil
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(text)), int64(len(text))
	case x.source != nil && x.transfer != nil:
		return x.transfers.AddRedirect(*x.source, r)
	case x.source != nil && r.StatusCode == http.StatusOK:
		return x.transfers.AddBatch(*x.source, r)
	}
	return nil
}

// refusalBody explains a refusal. gh and Git LFS show the explanation only if it is in JSON.
func refusalBody(r *http.Request, refusal audit.Decision) (contentType, text string) {
	text = "agentvm " + refusal.Explain()
	if accept := r.Header.Get("Accept"); !strings.Contains(accept, "vnd.github") && !strings.Contains(accept, "vnd.git-lfs") {
		return "text/plain; charset=utf-8", text + "\n"
	}
	message, _ := json.Marshal(map[string]string{"message": text}) // strings always encode
	return "application/json", string(message) + "\n"
}

func refuse(w http.ResponseWriter, r *http.Request, refusal audit.Decision) {
	contentType, text := refusalBody(r, refusal)
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(http.StatusForbidden)
	_, _ = io.WriteString(w, text) // the guest has gone
}
