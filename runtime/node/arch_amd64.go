package node

const (
	qemuBinary  = "qemu-system-x86_64"
	qemuPackage = "qemu-system-x86"
)

// virtualisationFlags are the /proc/cpuinfo flags of which a CPU needs one.
var virtualisationFlags = []string{"vmx", "svm"}

// processorFields are the lines of /proc/cpuinfo that say what a guest finds.
var processorFields = []string{"model name", "stepping", "microcode", "flags"}
