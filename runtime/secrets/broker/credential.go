package broker

// Credential is a secret's current value.
type Credential struct {
	// Value goes in the place of the placeholder. For AWS it is the access key's id.
	Value string
	// AWS is set for a credential that signs requests.
	AWS *AWSKey `json:",omitempty"`
}

// AWSKey is the rest of a credential for AWS's Signature Version 4.
type AWSKey struct {
	SecretAccessKey, SessionToken string
	// Service and Region are what each request is signed for, whatever the guest asks.
	Service, Region string
}

// Texts returns the parts of c that must not reach the guest.
func (c Credential) Texts() []string {
	if c.AWS == nil {
		return []string{c.Value}
	}
	return []string{c.Value, c.AWS.SecretAccessKey, c.AWS.SessionToken}
}
