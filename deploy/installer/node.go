package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// readyLabel is what deploy/runtimeclass.yaml schedules on.
const readyLabel = "agentvm.io/ready"

// node is the installer's own, in the Kubernetes API. One PATCH is not worth client-go.
type node struct {
	url     string
	account *os.Root
	client  *http.Client
}

func ownNode() (*node, error) {
	account, err := os.OpenRoot("/var/run/secrets/kubernetes.io/serviceaccount")
	if err != nil {
		return nil, err
	}
	authorities, err := account.ReadFile("ca.crt")
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM(authorities) {
		return nil, errors.New("the service account has no usable ca.crt")
	}
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	return &node{
		url:     "https://" + server + "/api/v1/nodes/" + url.PathEscape(os.Getenv("NODE_NAME")),
		account: account,
		client:  &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
	}, nil
}

func (n *node) setReady(ctx context.Context, ready bool) error {
	value := "null"
	if ready {
		value = `"true"`
	}
	patch := fmt.Sprintf(`{"metadata":{"labels":{%q:%s}}}`, readyLabel, value)
	request, requestErr := http.NewRequestWithContext(ctx, http.MethodPatch, n.url, strings.NewReader(patch))
	token, tokenErr := n.account.ReadFile("token")
	if err := errors.Join(requestErr, tokenErr); err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	request.Header.Set("Content-Type", "application/merge-patch+json")
	response, err := n.client.Do(request)
	if err != nil {
		return fmt.Errorf("label the node: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return fmt.Errorf("label the node: %s: %s", response.Status, reason)
	}
	return nil
}
