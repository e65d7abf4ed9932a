package guest

import (
	"crypto/rand"
	"io"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Greet makes a guest one sandbox's own, and must come before [Connect]. The guest need not be up yet.
func Greet(port io.Writer, cpus int) error {
	greeting := api.Greeting{CPUs: uint32(cpus)}
	_, _ = rand.Read(greeting.Seed[:]) // never fails
	return api.Send(port, greeting)
}
