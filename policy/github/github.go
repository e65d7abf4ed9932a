// Package github derives a run's trust tier from the event that started a GitHub
// Actions workflow. It goes only by logins and repositories, which GitHub fills
// in, and never by text that a person wrote.
package github

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// maxEventBytes is GitHub's own limit.
const maxEventBytes = 25 << 20

type user struct{ Login, Type string }

type repository struct {
	FullName string `json:"full_name"`
	Owner    user
}

// post is something that a person wrote, and that an agent may be given.
type post struct {
	User user
	// PullRequest is set in an issue that is one.
	PullRequest *struct{} `json:"pull_request"`
}

type event struct {
	Sender      user
	Repository  repository
	PullRequest *struct {
		User user
		Head struct{ Repo repository }
	} `json:"pull_request"`
	Issue, Discussion, Comment, Review *post
	WorkflowRun                        *struct {
		Actor          user
		Event          string
		HeadRepository repository `json:"head_repository"`
	} `json:"workflow_run"`
}

// understood are the objects that an event may hold. Any other, such as a merge
// group, a check or a deployment, can be about anyone's code.
var understood = strings.Fields(`sender repository organization enterprise installation
	pull_request issue discussion comment review workflow_run workflow pusher head_commit inputs release
	label changes assignee milestone requested_reviewer requested_team answer`)

const unknownCode = "the event does not say whose code it is about"

// Tier returns the tier of the event in a file, and why. logins are in lower case.
func Tier(path string, logins map[string]policy.Tier) (policy.Tier, string, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, "", fmt.Errorf("the GitHub event: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxEventBytes+1))
	if len(data) > maxEventBytes {
		err = fmt.Errorf("larger than the limit of %d bytes", maxEventBytes)
	}
	var (
		e      event
		fields map[string]json.RawMessage
	)
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	err = cmp.Or(err, json.Unmarshal(data, &fields), json.Unmarshal(data, &e)) // independent: each only parses
	if err != nil {
		return 0, "", fmt.Errorf("%s is not a GitHub event: %w", path, err)
	}
	if reason := e.foreignCode(); reason != "" {
		return policy.Untrusted, reason, nil
	}
	for name, value := range fields {
		if bytes.HasPrefix(value, []byte("{")) && !slices.Contains(understood, name) {
			return policy.Untrusted, unknownCode, nil
		}
	}
	tier, reason := e.lowestPerson(logins)
	return tier, reason, nil
}

// foreignCode says why the code may be a stranger's, if it may.
func (e event) foreignCode() string {
	isFork := func(head repository) bool {
		return head.FullName == "" || !strings.EqualFold(head.FullName, e.Repository.FullName)
	}
	switch run := e.WorkflowRun; {
	case e.PullRequest != nil && isFork(e.PullRequest.Head.Repo), run != nil && isFork(run.HeadRepository):
		return "the code comes from a fork"
	case e.Issue != nil && e.Issue.PullRequest != nil, run != nil && run.Event != "push" && run.Event != "workflow_dispatch":
		return unknownCode
	}
	return ""
}

func (e event) lowestPerson(logins map[string]policy.Tier) (lowest policy.Tier, reason string) {
	judge := func(role string, u user) {
		tier, why := e.tierOf(u, logins)
		if lowest == 0 || tier < lowest {
			lowest, reason = tier, fmt.Sprintf("%s %.100q %s", role, u.Login, why)
		}
	}
	judge("the actor", e.Sender)
	if e.PullRequest != nil {
		judge("the pull request's author", e.PullRequest.User)
	}
	if e.WorkflowRun != nil {
		judge("the first workflow's actor", e.WorkflowRun.Actor)
	}
	for _, p := range []*post{e.Issue, e.Discussion, e.Comment, e.Review} {
		if p != nil {
			judge("the author", p.User)
		}
	}
	return lowest, reason
}

func (e event) tierOf(u user, logins map[string]policy.Tier) (policy.Tier, string) {
	if tier, ok := logins[strings.ToLower(u.Login)]; ok {
		return tier, "is in trust." + tier.String() + ".github"
	}
	if owner := e.Repository.Owner; u.Login != "" && owner.Type == "User" && strings.EqualFold(owner.Login, u.Login) {
		return policy.Owner, "owns the repository"
	}
	return policy.Untrusted, "is not in trust.collaborator.github"
}
