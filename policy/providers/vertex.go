package providers

import "github.com/agentvm/agentvm/policy/lazy"

const (
	// vertexToken is the secret that holds an access token for Vertex AI.
	vertexToken = "VERTEX_ACCESS_TOKEN"
	// gcloudToken prints one from the credentials that Google's libraries would use.
	gcloudToken = "gcloud auth application-default print-access-token"
)

// useVertexToken has a route take its token from gcloud, unless the user supplies one.
func (r *resolver) useVertexToken(to *route) error {
	if r.Unisolated {
		return to.by.errorf("only a sandbox's gateway can put your token into the requests for Vertex AI; run in a sandbox, or on the host")
	}
	to.keys = []key{{name: vertexToken, command: gcloudToken}}
	return nil
}

var projectID = lazy.Regexp(`^[a-z0-9][a-z0-9.:-]{0,99}$`)

func vertexHost(location string) string {
	switch location {
	case "global":
		return "aiplatform.googleapis.com"
	case "us", "eu":
		return "aiplatform." + location + ".rep.googleapis.com"
	}
	return location + "-aiplatform.googleapis.com"
}

// vertexModels returns the path, below the API's version, of one publisher's models in one project and location.
func vertexModels(project, location value, publisher string) (string, error) {
	if !projectID().MatchString(project.text) {
		return "", project.errorf("Vertex AI needs it to be the ID of your Google Cloud project")
	}
	return "/projects/" + project.text + "/locations/" + location.text + "/publishers/" + publisher + "/models", checkLabel(location)
}
