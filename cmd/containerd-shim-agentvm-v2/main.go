// containerd-shim-agentvm-v2 is the runtime io.containerd.agentvm.v2. Only
// containerd runs it.
package main

import "github.com/agentvm/agentvm/runtime/shim"

func main() { shim.Main() }
