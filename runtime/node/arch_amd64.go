package node

const (
	qemuBinary  = "qemu-system-x86_64"
	qemuPackage = "qemu-system-x86"
)

// virtualisationFlags are the /proc/cpuinfo flags of which a CPU needs one.
var virtualisationFlags = []string{"vmx", "svm"}
