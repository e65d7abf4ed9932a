package hostsecret

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"

	"github.com/agentvm/agentvm/policy/providers"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// AWSCommand is the argument with which this program must call [PrintAWSCredentials], for the region that follows it.
// The SDK reads its process's environment, and can run a credential_process, so it gets a process of its own.
const AWSCommand = "aws-credentials"

// PrintAWSCredentials writes what the SDK's default chain finds: variables, profiles, SSO, a credential_process or a role.
func PrintAWSCredentials(ctx context.Context, out io.Writer, region string) error {
	askForCode := config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
		o.TokenProvider = func() (code string, err error) {
			fmt.Fprint(os.Stderr, "MFA code for AWS: ")
			_, err = fmt.Scanln(&code)
			return code, err
		}
	})
	loaded, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion(region), askForCode)
	if err != nil {
		return err
	}
	credentials, err := loaded.Credentials.Retrieve(ctx)
	if err != nil {
		return withoutOutput(err)
	}
	return json.NewEncoder(out).Encode(credentials)
}

// withoutOutput replaces the SDK's error for a credential_process, which quotes all that the process printed.
func withoutOutput(err error) error {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		return errors.New("the profile's credential_process failed, or did not print credentials")
	}
	return err
}

func parseAWS(output []byte, signing providers.AWS, now time.Time) (v Value, err error) {
	var c aws.Credentials
	if json.Unmarshal(output, &c) != nil || !c.HasKeys() {
		return v, errors.New("AWS's SDK found no credentials for Bedrock; sign in to AWS on this machine")
	}
	v.Credential = broker.Credential{
		Value: c.AccessKeyID,
		AWS:   &broker.AWSKey{SecretAccessKey: c.SecretAccessKey, SessionToken: c.SessionToken, Service: signing.Service, Region: signing.Region},
	}
	// Tools replace the keys in ~/.aws/credentials without saying when those expire, and AWS answers an expired one with no 401.
	if v.RenewAt = now.Add(5 * time.Minute); c.CanExpire {
		v.RenewAt = before(c.Expires, now)
	} else if c.Source == processcreds.ProviderName {
		v.RenewAt = time.Time{}
	}
	return v, nil
}

// AWSRegion returns the region of a profile in the user's AWS config, or "".
func AWSRegion(ctx context.Context, profile string) string {
	shared, _ := config.LoadSharedConfigProfile(ctx, cmp.Or(profile, config.DefaultSharedConfigProfile), func(o *config.LoadSharedConfigOptions) {
		if file := os.Getenv("AWS_CONFIG_FILE"); file != "" {
			o.ConfigFiles = []string{file}
		}
	}) // the search for credentials reports a broken profile
	return shared.Region
}
