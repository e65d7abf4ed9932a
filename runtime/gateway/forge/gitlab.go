package forge

import (
	"errors"
	"net/http"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

// leavesProject matches the quick actions with which a text copies its issue to another project or group.
var leavesProject = lazy.Regexp(`(?im)^[\s>]*/(move|clone|promote\w*)\b`)

// checkGitLabWrite refuses the parameters with which a request to one project writes to another.
func checkGitLabWrite(r *http.Request) error {
	if r.URL.RawQuery != "" {
		return errors.New("a change at GitLab must have its parameters in a JSON body")
	}
	if r.ContentLength == 0 {
		return nil
	}
	parameters, err := parseBody[map[string]any](r, "application/json", nil)
	if err != nil {
		return err
	}
	for name, value := range parameters {
		// GitLab removes carriage returns before it looks for quick actions.
		text, _ := value.(string)
		if strings.HasSuffix(name, "project_id") && value != nil || leavesProject().MatchString(strings.ReplaceAll(text, "\r", "")) {
			return errors.New("this request names another project, or has a quick action that reaches one")
		}
	}
	return nil
}
