package providers

import (
	"cmp"
	"errors"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// The variables of AWS's credentials. The first is also the name of their secret.
const (
	AWSAccessKey    = "AWS_ACCESS_KEY_ID"
	AWSSecretKey    = "AWS_SECRET_ACCESS_KEY"
	AWSSessionToken = "AWS_SESSION_TOKEN"

	bedrockAPIKey = "AWS_BEARER_TOKEN_BEDROCK"
	// madeUpSecretKey is what the guest signs with. The gateway signs each request again.
	madeUpSecretKey = "agentvm-signs-each-request-on-the-host00"
)

// AWS says which credentials sign a run's requests.
type AWS struct {
	// Service and Region are what the requests are signed for.
	Service, Region string
	// Env holds the SDK's variables that the user has set outside the host's environment.
	Env []string
}

// bedrock is an agent's settings for Amazon Bedrock. Only by must be set.
type bedrock struct {
	by, region, profile, baseURL, apiKey value
	// mantle is set for the endpoint that has OpenAI's API.
	mantle   bool
	replaces *service
}

// bedrockRoute returns the route to the region's inference API, and what [resolver.signWith] needs.
func (r *resolver) bedrockRoute(b bedrock) (to route, aws *AWS, err error) {
	if b.profile.text == "" {
		b.profile = r.get("AWS_PROFILE")
	}
	if b.region.text == "" {
		b.region = r.get("AWS_REGION", "AWS_DEFAULT_REGION")
	}
	if b.region.text == "" && r.AWSRegion != nil {
		b.region.text = r.AWSRegion(b.profile.text)
	}
	b.region.text = strings.ToLower(cmp.Or(b.region.text, "us-east-1"))
	if err := checkLabel(b.region); err != nil {
		return to, nil, err
	}
	aws = &AWS{Service: "bedrock", Region: b.region.text}
	if b.mantle {
		aws.Service = "bedrock-mantle"
	}
	if to, err = b.requests(); err != nil {
		return to, nil, err
	}
	if b.apiKey.text != "" || r.supplied(bedrockAPIKey) {
		to.keys = []key{{name: bedrockAPIKey, literal: b.apiKey}}
		return to, aws, nil
	}
	to.keys = []key{{name: AWSAccessKey, signs: true}}
	// A project cannot name AWS's config file, since that can hold a command.
	for _, name := range []string{AWSAccessKey, AWSSecretKey, AWSSessionToken, "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"} {
		if v := r.find(name, r.own); v.source.Place != "" {
			aws.Env = append(aws.Env, name+"="+v.text)
		}
	}
	if b.profile.text != "" {
		aws.Env = append(aws.Env, "AWS_PROFILE="+b.profile.text)
	}
	return to, aws, nil
}

func (b bedrock) requests() (to route, err error) {
	to = route{by: b.by, replaces: b.replaces}
	switch region := b.region.text; {
	case b.baseURL.text != "":
		return inferenceRouteTo(b.baseURL, b.replaces, "/model", "/responses")
	case b.mantle:
		host := "bedrock-mantle." + region + ".api.aws:443"
		// independent: each adds its own rule
		err = errors.Join(to.allow("POST", host, "/openai/v1/responses"), to.allow("GET", host, "/openai/v1/models"))
	default:
		// A model's ARN has a slash in it, so the action after the model is at no fixed depth. All below /model is inference.
		// independent: each adds its own rule
		err = errors.Join(to.allow("POST", "bedrock-runtime."+region+".amazonaws.com:443", "/model"),
			to.allow("GET", "bedrock."+region+".amazonaws.com:443", "/inference-profiles", "/foundation-models"))
	}
	return to, err
}

// signWith gives the guest the region of a route that has been added, and has the host sign for it unless it has an API key.
func (r *resolver) signWith(to route, aws *AWS) {
	r.set(to.by, "AWS_REGION", aws.Region)
	if !to.keys[0].signs {
		return
	}
	r.setup.AWS = aws
	r.set(to.by, AWSAccessKey, policy.Placeholder(AWSAccessKey, ""))
	r.set(to.by, AWSSecretKey, madeUpSecretKey)
	for _, name := range []string{AWSSessionToken, "AWS_PROFILE"} {
		if _, inPolicy := r.all[name]; inPolicy {
			r.set(to.by, name, "")
		}
	}
}
