// Package login keeps the agents' logins on the host, refreshes them, and gives a sandbox's home placeholders for them.
//
// A sandbox uses the first of these that has a valid login:
//
//	the store's entry for its home   moved out of that home, or made in a sandbox that is not trusted to sign in for all
//	the store's shared entry         from `agentvm login`
//	the agent's own file on the host which is refreshed in place, because a copy would invalidate the original
package login

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
)

// Login is one, with its real tokens.
type Login struct {
	signin.Tokens
	// Client is known once a sign-in or a refresh has worked with it.
	Client signin.Client `json:"client,omitzero"`
	// Details are what the agent keeps beside the tokens, such as the kind of subscription. They are no secret.
	Details map[string]string `json:"details,omitempty"`
	// Added is when the user signed in, and Renewed when the access token was issued, if those are known.
	Added   time.Time `json:"added,omitzero"`
	Renewed time.Time `json:"renewed,omitzero"`
}

// renewalMargin is how long before its end an access token is renewed, or half its lifetime if that is less.
const renewalMargin = 2 * time.Minute

func (l Login) isDue() bool {
	margin := renewalMargin
	if !l.Renewed.IsZero() {
		margin = min(margin, l.Expires.Sub(l.Renewed)/2)
	}
	return !l.Expires.IsZero() && time.Until(l.Expires) <= margin
}

func (l Login) hasExpired() bool { return !l.Expires.IsZero() && time.Until(l.Expires) <= 0 }

// check fails for tokens that cannot be a secret's value.
func (l Login) check() error {
	if value, err := policy.SecretValue(l.Access); err != nil {
		return fmt.Errorf("the access token %w", err)
	} else if value != l.Access {
		return errors.New("the access token has white space around it")
	}
	if len(l.Refresh)+len(l.ID)+len(l.Scope) > signin.MaxMessageBytes {
		return fmt.Errorf("the tokens have more than %d bytes", signin.MaxMessageBytes)
	}
	return nil
}

// client returns the one to refresh with, which is zero if only the agent knows it.
func (l Login) client(flow *signin.Flow) signin.Client {
	if l.Client.ID != "" {
		return l.Client
	}
	return signin.Client{ID: flow.ClientID}
}

// placeholders returns the login as a guest gets it. The host does the refreshing, so the guest is told of no expiry that it could reach.
func (l Login) placeholders(flow *signin.Flow) Login {
	expires := time.Date(time.Now().Year()+2, time.January, 1, 0, 0, 0, 0, time.UTC)
	hide := func(token string) string {
		if token == "" {
			return ""
		}
		claims, err := signin.ClaimsOf(token)
		if err != nil {
			return policy.Placeholder(flow.Secret, token)
		}
		return unsignedToken(claims, expires, policy.Placeholder(flow.Secret, ""))
	}
	hidden := Login{Tokens: signin.Tokens{Access: hide(l.Access), ID: hide(l.ID), Scope: l.Scope}, Details: l.Details, Renewed: time.Now().UTC().Truncate(24 * time.Hour)}
	if l.Refresh != "" {
		hidden.Refresh, hidden.Expires = policy.Placeholder(flow.Secret, l.Refresh), expires
	}
	return hidden
}

// openAIClaim holds the account and plan in OpenAI's tokens.
const openAIClaim = "https://api.openai.com/auth"

// publicClaims say who has signed in. Agents read them from a token, and they grant nothing.
var publicClaims = []string{"email", openAIClaim, "https://api.openai.com/profile", "chatgpt_account_id", "organizations"}

// unsignedToken returns a JSON Web Token with a placeholder for its signature.
func unsignedToken(original signin.Claims, expires time.Time, signature string) string {
	claims := signin.Claims{"exp": fmt.Append(nil, expires.Unix())}
	for _, name := range publicClaims {
		if value, ok := original[name]; ok {
			claims[name] = value
		}
	}
	payload, _ := json.Marshal(claims) // it has been parsed
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none","typ":"JWT"}`)) + "." + encode(payload) + "." + signature
}
