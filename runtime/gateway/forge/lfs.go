package forge

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/agentvm/agentvm/policy"
)

// Bounds on the transfers of one sandbox. Git LFS asks for 100 objects at a time.
const (
	maxTransfers     = 4096
	maxTransferBytes = 16 << 10
	maxBatchBytes    = 4 << 20
)

type batchRequest struct {
	Operation string   `json:"operation"`
	Transfers []string `json:"transfers"`
	Ref       *struct {
		Name string `json:"name"`
	} `json:"ref,omitempty"`
	Objects []struct {
		OID  string `json:"oid"`
		Size int64  `json:"size"`
	} `json:"objects"`
	HashAlgorithm string `json:"hash_algo,omitempty"`
}

// batchResponse has the fields of the batch API's specification.
type batchResponse struct {
	Transfer string `json:"transfer,omitempty"`
	Objects  []struct {
		OID           string `json:"oid"`
		Size          int64  `json:"size"`
		Authenticated bool   `json:"authenticated,omitempty"`
		Actions       map[string]struct {
			Href      string            `json:"href"`
			Header    map[string]string `json:"header,omitempty"`
			ExpiresIn json.RawMessage   `json:"expires_in,omitempty"`
			ExpiresAt json.RawMessage   `json:"expires_at,omitempty"`
		} `json:"actions,omitempty"`
		Error json.RawMessage `json:"error,omitempty"`
	} `json:"objects"`
	HashAlgorithm string `json:"hash_algo,omitempty"`
}

// readBatch reports whether a batch is of uploads. It leaves the server only the basic transfer adapter to choose.
func readBatch(r *http.Request) (uploads bool, err error) {
	batch, err := parseBody(r, "application/vnd.git-lfs+json", func(b *batchRequest) { b.Transfers = []string{"basic"} })
	if err == nil && (batch.Operation != "download" && batch.Operation != "upload" || r.URL.RawQuery != "") {
		err = errors.New("a Git LFS batch must be a download or an upload, without a query string")
	}
	// A server puts the id into the URL that it hands out.
	for _, object := range batch.Objects {
		if strings.Trim(object.OID, "0123456789abcdef") != "" {
			err = errors.New("a Git LFS object's id must be in hex")
		}
	}
	r.Header.Set("Accept-Encoding", "identity")
	return batch.Operation == "upload", err
}

// Transfer is a request that a Git LFS server has told the guest to make.
type Transfer struct {
	// Header holds the credentials that the server gave for it.
	Header http.Header
	// MayBePrivate is set if that server is not at a public address itself.
	MayBePrivate bool
}

// Transfers holds the latest transfers. It is safe for concurrent use.
type Transfers struct {
	known *lru.Cache[transferKey, Transfer]
}

type transferKey struct{ method, scheme, host, target string }

// NewTransfers returns an empty set.
func NewTransfers() *Transfers {
	known, _ := lru.New[transferKey, Transfer](maxTransfers) // the size is positive
	return &Transfers{known}
}

func keyOf(method string, u *url.URL) transferKey {
	port := cmp.Or(u.Port(), map[string]string{"https": "443", "http": "80"}[u.Scheme])
	return transferKey{method, u.Scheme, net.JoinHostPort(strings.ToLower(u.Hostname()), port), u.RequestURI()}
}

// URLOf returns the whole URL of a request that a server has received.
func URLOf(r *http.Request) *url.URL {
	u := *r.URL
	if u.Scheme, u.Host = "https", r.Host; r.TLS == nil {
		u.Scheme = "http"
	}
	return &u
}

// Find returns the transfer that has exactly a request's method and URL.
func (t *Transfers) Find(r *http.Request) (Transfer, bool) {
	if r.Method == http.MethodGet && r.ContentLength != 0 {
		return Transfer{}, false
	}
	return t.known.Get(keyOf(r.Method, URLOf(r)))
}

// Source is the request whose response hands out transfers.
type Source struct {
	URL *url.URL
	// Authorization is what the server was sent. A transfer at the same host gets it, unless the server gives another.
	Authorization string
	Uploads       bool
	MayBePrivate  bool
	// Open makes a host reachable for transfers.
	Open func(policy.Rule) error
}

// actionMethods are by the names of a batch response's actions.
var actionMethods = map[string]string{"download": http.MethodGet, "upload": http.MethodPut, "verify": http.MethodPost}

// hiddenCredential takes the place of one that the gateway adds itself. With none at all, Git LFS would ask for a password.
const hiddenCredential = "RemoteAuth agentvm"

// AddBatch records the transfers in a batch response. Its body stays readable, without the credentials that it has for the
// server's own host. Those for a storage host stay, since that host may not be inspected.
func (t *Transfers) AddBatch(from Source, response *http.Response) error {
	data, err := ReadAll(response.Body, maxBatchBytes)
	if err != nil {
		return err
	}
	response.Body.Close()
	var batch batchResponse
	if json.Unmarshal(data, &batch) != nil {
		return errors.New("its answer is no Git LFS batch response")
	}
	for _, object := range batch.Objects {
		for name, action := range object.Actions {
			method := actionMethods[name]
			if method != http.MethodGet && (method == "" || !from.Uploads) {
				delete(object.Actions, name)
				continue
			}
			sameHost, err := t.add(from, method, action.Href, action.Header)
			if err != nil {
				return err
			}
			for header := range action.Header {
				if sameHost && strings.EqualFold(header, policy.Authorization) {
					action.Header[header] = hiddenCredential
				}
			}
		}
	}
	encoded, err := encode(batch)
	if err != nil {
		return err
	}
	response.Body, response.ContentLength = io.NopCloser(encoded), int64(encoded.Len())
	response.Header.Set("Content-Length", strconv.Itoa(encoded.Len()))
	return nil
}

// AddRedirect records the download that a transfer's response redirects to, if it does.
func (t *Transfers) AddRedirect(from Source, response *http.Response) error {
	location := response.Header.Get("Location")
	if response.StatusCode/100 != 3 || location == "" || response.Request.Method != http.MethodGet {
		return nil
	}
	_, err := t.add(from, http.MethodGet, location, nil)
	return err
}

func (t *Transfers) add(from Source, method, href string, header map[string]string) (sameHost bool, err error) {
	u, err := from.URL.Parse(href)
	if err != nil || u.Scheme != "https" && u.Scheme != from.URL.Scheme {
		return false, errors.New("it names a Git LFS transfer that is not over HTTPS")
	}
	key, size := keyOf(method, u), len(href)
	transfer := Transfer{Header: http.Header{}, MayBePrivate: from.MayBePrivate}
	sameHost = key.host == keyOf(method, from.URL).host
	if sameHost && from.Authorization != "" {
		transfer.Header.Set(policy.Authorization, from.Authorization)
	}
	for name, value := range header {
		if size += len(name) + len(value); value != "" {
			transfer.Header.Set(name, value)
		}
	}
	if size > maxTransferBytes {
		return false, fmt.Errorf("it names a Git LFS transfer of more than %d bytes of URL and headers", maxTransferBytes)
	}
	// A rule for an address would reach the host's own and the link-local ones too. The user can allow such a host.
	host, err := policy.ParseRule(key.host)
	if _, _, isName := host.Exact(); err == nil && isName && !sameHost {
		if err := from.Open(host); err != nil {
			return false, err
		}
	}
	t.known.Add(key, transfer)
	return sameHost, nil
}
