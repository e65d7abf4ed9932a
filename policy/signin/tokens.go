package signin

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/url"
	"strings"
	"time"
)

// MaxMessageBytes bounds a request to a token endpoint, and its response.
const MaxMessageBytes = 64 << 10

// Client is how an agent identifies itself to a token endpoint.
type Client struct {
	ID     string `json:"id"`
	Secret string `json:"secret,omitempty"`
}

// Tokens are those of one login.
type Tokens struct {
	Access  string `json:"access"`
	Refresh string `json:"refresh,omitempty"`
	// ID is the OpenID token, from which an agent reads who has signed in.
	ID    string `json:"id,omitempty"`
	Scope string `json:"scope,omitempty"`
	// Expires is zero for an access token that lasts.
	Expires time.Time `json:"expires,omitzero"`
}

// Response is a token endpoint's, as RFC 6749 defines it.
type Response struct {
	AccessToken  string  `json:"access_token,omitempty"`
	RefreshToken string  `json:"refresh_token,omitempty"`
	IDToken      string  `json:"id_token,omitempty"`
	TokenType    string  `json:"token_type,omitempty"`
	Scope        string  `json:"scope,omitempty"`
	ExpiresIn    float64 `json:"expires_in,omitempty"`

	// Error is a string in the RFC, and an object at some servers.
	Error       json.RawMessage `json:"error,omitempty"`
	Description string          `json:"error_description,omitempty"`
	// Interval is how often a device is to poll.
	Interval json.RawMessage `json:"interval,omitempty"`

	// Anthropic says with these who has signed in.
	Account      json.RawMessage `json:"account,omitempty"`
	Organization json.RawMessage `json:"organization,omitempty"`
}

// maxLifetime keeps a server's number from overflowing a duration.
const maxLifetime = 10 * 365 * 24 * time.Hour

// Tokens returns those in a response that has just arrived.
func (r Response) Tokens() Tokens {
	t := Tokens{Access: r.AccessToken, Refresh: r.RefreshToken, ID: r.IDToken, Scope: r.Scope, Expires: ExpiryOf(r.AccessToken)}
	if r.ExpiresIn > 0 {
		t.Expires = time.Now().Add(time.Duration(min(r.ExpiresIn, maxLifetime.Seconds()) * float64(time.Second))).UTC()
	}
	return t
}

// With returns the response with other tokens in it.
func (r Response) With(t Tokens) Response {
	r.AccessToken, r.RefreshToken, r.IDToken, r.Scope, r.TokenType, r.ExpiresIn = t.Access, t.Refresh, t.ID, t.Scope, "Bearer", 0
	if !t.Expires.IsZero() {
		r.ExpiresIn = max(time.Until(t.Expires).Truncate(time.Second).Seconds(), 1)
	}
	return r
}

// Claims are the payload of a JSON Web Token.
type Claims map[string]json.RawMessage

// ClaimsOf returns a JSON Web Token's claims, without checking its signature.
func ClaimsOf(token string) (claims Claims, err error) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return nil, errors.New("not a JSON Web Token")
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err == nil {
		err = json.Unmarshal(payload, &claims)
	}
	if err == nil && claims == nil {
		err = errors.New("the token has no claims")
	}
	return claims, err
}

// maxUnixTime is in the year 5138, and so within what JSON can hold.
const maxUnixTime = 1e11

// ExpiryOf returns when a JSON Web Token expires, and the zero time for any other token.
func ExpiryOf(token string) time.Time {
	claims, _ := ClaimsOf(token) // most tokens are opaque
	var seconds float64
	if json.Unmarshal(claims["exp"], &seconds) != nil || seconds <= 0 || seconds > maxUnixTime {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0).UTC()
}

// EncodeParameters returns the body of a request to a token endpoint.
func EncodeParameters(parameters map[string]string, asJSON bool) (contentType string, body []byte) {
	if asJSON {
		body, _ = json.Marshal(parameters) // strings always encode
		return "application/json", body
	}
	form := url.Values{}
	for name, value := range parameters {
		form.Set(name, value)
	}
	return "application/x-www-form-urlencoded", []byte(form.Encode())
}
