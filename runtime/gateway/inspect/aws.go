package inspect

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/sync/semaphore"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// A signature covers the body, which must therefore be held in memory. Bedrock takes 25 MB at most.
const maxSignedBody, maxSignedBodies = 32 << 20, 128 << 20

// awsSignature matches an Authorization header of Signature Version 4, as far as the access key's id.
var awsSignature = regexp.MustCompile(`^AWS4-HMAC-SHA256 +Credential=([^/ ,]+)/`)

// awsSigning replaces the signature that the guest has made with a placeholder.
type awsSigning struct {
	credential broker.Credential
	bodyHash   string
}

// holdBody reads the request's body into memory, once there is room for it. release gives the room back.
func (a *awsSigning) holdBody(r *http.Request, room *semaphore.Weighted) (release func(), err error) {
	tooLarge := fmt.Errorf("a request that is signed for AWS can have a body of at most %s", policy.Size(maxSignedBody))
	size := r.ContentLength
	if size > maxSignedBody {
		return nil, tooLarge
	} else if size < 0 {
		size = maxSignedBody
	}
	if err := room.Acquire(r.Context(), size); err != nil {
		return nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err = body.ReadFrom(io.LimitReader(r.Body, size+1)); err == nil && int64(body.Len()) > size {
		err = tooLarge
	}
	if err != nil {
		room.Release(size)
		return nil, err
	}
	sum := sha256.Sum256(body.Bytes())
	a.bodyHash = hex.EncodeToString(sum[:])
	r.ContentLength, r.TransferEncoding, r.Body = int64(body.Len()), nil, io.NopCloser(body)
	return func() { room.Release(size) }, nil
}

// sign must be the last change to a request.
func (a *awsSigning) sign(r *http.Request) {
	for _, name := range []string{policy.Authorization, "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-Sha256"} {
		r.Header.Del(name)
	}
	key := a.credential.AWS
	credentials := aws.Credentials{AccessKeyID: a.credential.Value, SecretAccessKey: key.SecretAccessKey, SessionToken: key.SessionToken}
	// After an error the request has no signature, and the server says so.
	_ = v4.NewSigner().SignHTTP(r.Context(), credentials, r, a.bodyHash, key.Service, key.Region, time.Now())
}
