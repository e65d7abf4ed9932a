package policy

import "strings"

// Effect is what a key does to a sandbox's rights.
type Effect uint8

// The effects.
const (
	Neutral Effect = iota
	Grants
	Restricts
	// Limits is for a number, which grants or restricts by what it replaces.
	Limits
)

// Key is one key of the schema, as files, flags, variables and annotations know it.
type Key struct {
	// Path is the dotted key in a file. A * in it stands for a name that Name checks.
	Path string
	Name *Type
	// Annotation is the part after [AnnotationPrefix]. Without one, a key is for
	// the launcher, and never reaches the runtime.
	Annotation string
	Flag       string
	Type       *Type
	// List keys take any number of values, and others one.
	List   bool
	Effect Effect
	// Help describes the key. Says puts one setting in plain words, for its
	// VALUE and NAME, to follow "the sandbox will".
	Help, Says string
}

// Variable returns the environment variable that sets k, if one does.
func (k *Key) Variable() string {
	if k.Flag == "" || k.Name != nil {
		return ""
	}
	return VariablePrefix + strings.ToUpper(strings.ReplaceAll(k.Path, ".", "_"))
}

// AnnotationName returns the whole name of the key's annotation, or the pattern of a family's.
func (k *Key) AnnotationName() string { return AnnotationPrefix + k.Annotation }

// VariablePrefix starts the name of every variable that sets a key.
const VariablePrefix = "AGENTVM_"

// Keys is the schema, in the order in which a policy is shown.
var Keys = append([]*Key{
	KeyProfile, KeyAppliesTo, KeyImage, KeyPorts, KeyEnvDeny, KeyEnv,
	KeyRead, KeyWrite, KeyExecute, KeyDeny, KeyProtect, KeyHold, KeyLift, KeyHideCredentials, KeyReveal, KeyUndo, KeyQuota, KeyKeepOwner, KeySetuid, KeyWritableSubmounts, KeyMount,
	KeyNetwork, KeyEgressAllow, KeyEgressDeny, KeyHTTPGrant, KeyHTTPAllow, KeyHTTPDeny, KeyIngress, KeyDNSServers, KeyInspect, KeyLearn, KeyGroup,
	KeySecret, KeySecretHeader, KeySecretFile, KeySecretCommand, KeySecretRepositories,
	KeyDevices, KeySockets, KeyCPUs, KeyMemory, KeyDiskSize, KeyTmpSize, KeyTimeout, KeyStartHook,
}, RunKeys...)

// The keys at the top, and those of the container's process.
var (
	KeyProfile = &Key{
		Path: "profile", Annotation: "profile", Flag: "profile", Type: profileType, Effect: Grants,
		Help: "the profile that the other keys add to", Says: "use the profile VALUE",
	}
	KeyAppliesTo = &Key{
		Path: "applies_to", Type: programType, List: true,
		Help: "in a profile, the programs that it claims, by file name or by exact path",
	}
	KeyImage = &Key{
		Path: "image", Flag: "image", Type: imageType, Effect: Grants,
		Help: "the container's image", Says: "run the image VALUE",
	}
	KeyPorts = &Key{
		Path: "ports", Flag: "port", Type: portType, List: true, Effect: Grants,
		Help: "a TCP port to publish on the host's loopback, as PORT or HOST:GUEST", Says: "publish the port VALUE on this machine's loopback",
	}
	KeyEnv = &Key{
		Path: "env.*", Name: variableType, Flag: "env", Type: textType, Effect: Grants,
		Help: "a variable of the container", Says: "have the variable NAME set to VALUE",
	}
	KeyEnvDeny = &Key{
		Path: "env_deny", Annotation: "env.deny", Flag: "env-deny", Type: variableType, List: true, Effect: Restricts,
		Help: "a variable that is removed, whoever passes it", Says: "be denied the variable VALUE",
	}
	KeySecret = &Key{
		Path: "secrets.*.hosts", Name: secretNameType, Annotation: "secret.*", Flag: "secret", Type: ruleType, List: true, Effect: Grants,
		Help: "the hosts that may receive a variable's value, which the guest never sees", Says: "send your secret NAME to VALUE",
	}
	KeySecretHeader = &Key{
		Path: "secrets.*.header", Name: secretNameType, Annotation: "header.*", Flag: "secret-header", Type: headerType, Effect: Grants,
		Help: "the one header in which a secret's value is sent", Says: "send your secret NAME in the header VALUE",
	}
	KeySecretFile = &Key{
		Path: "secrets.*.file", Name: secretNameType, Annotation: "file.*", Flag: "secret-file", Type: destinationType, List: true, Effect: Grants,
		Help: "the container's path of a mounted file that holds a secret's value", Says: "take your secret NAME from its file VALUE",
	}
	KeySecretCommand = &Key{
		Path: "secrets.*.command", Name: secretNameType, Flag: "secret-command", Type: scriptType, Effect: Grants,
		Help: "a host command that prints a secret's value, and is run again when that expires", Says: "take your secret NAME from the host command VALUE",
	}
	KeySecretRepositories = &Key{
		Path: "secrets.*.repositories", Name: secretNameType, Annotation: "repositories.*", Flag: "secret-repository", Type: repositoryType, List: true, Effect: Grants,
		Help: "a repository, as HOST/PATH or a glob of them, that a forge's token is limited to", Says: "use your secret NAME for the repository VALUE",
	}
	KeyStartHook = &Key{
		Path: "hooks.start", Type: scriptType, List: true, Effect: Grants,
		Help: "a shell command for the guest to run when it starts", Says: "run VALUE when it starts",
	}
)

// The keys of files and devices.
var (
	KeyRead = &Key{
		Path: "filesystem.read", Flag: "read", Type: pathType, List: true, Effect: Grants,
		Help: "a host path to mount read-only, at the same path", Says: "read VALUE",
	}
	KeyWrite = &Key{
		Path: "filesystem.write", Flag: "write", Type: pathType, List: true, Effect: Grants,
		Help: "a host path to mount writable, at the same path", Says: "read and write VALUE",
	}
	KeyExecute = &Key{
		Path: "filesystem.execute", Annotation: "fs.execute", Flag: "execute", Type: pathType, List: true, Effect: Grants,
		Help: "a host path to mount with programs that may run; the other mounts then hold none", Says: "read, and run programs in, VALUE",
	}
	KeyDeny = &Key{
		Path: "filesystem.deny", Annotation: "fs.deny", Flag: "deny", Type: patternType, List: true, Effect: Restricts,
		Help: "a path or glob that cannot be read", Says: "be kept from reading VALUE",
	}
	KeyProtect = &Key{
		Path: "filesystem.protect", Annotation: "fs.protect", Flag: "protect", Type: patternType, List: true, Effect: Restricts,
		Help: "a path or glob that cannot be changed", Says: "be kept from changing VALUE",
	}
	KeyHold = &Key{
		Path: "filesystem.hold", Annotation: "fs.hold", Flag: "hold", Type: patternType, List: true, Effect: Restricts,
		Help: "a path or glob whose changes wait for agentvm review", Says: "have its changes to VALUE held for review",
	}
	KeyLift = &Key{
		Path: "filesystem.lift", Annotation: "fs.lift", Flag: "lift", Type: protectionType, List: true, Effect: Grants,
		Help: "a bundled write-back protection to do without, or *", Says: "write, with no review, what your machine runs: the protection VALUE is lifted",
	}
	KeyHideCredentials = &Key{
		Path: "filesystem.hide_credentials", Annotation: "fs.hide_credentials", Flag: "hide-credentials", Type: switchType, Effect: Restricts,
		Help: "whether untracked credentials in volumes are hidden from the guest", Says: "be kept from reading untracked credentials in its volumes",
	}
	KeyReveal = &Key{
		Path: "filesystem.reveal", Annotation: "fs.reveal", Flag: "reveal", Type: revealType, List: true, Effect: Grants,
		Help: "a hidden credential that the guest may read, by its variable's or its file's name", Says: "read the credential VALUE",
	}
	KeyKeepOwner = &Key{
		Path: "filesystem.keep_owner", Annotation: "fs.keep_owner", Flag: "keep-owner", Type: switchType, Effect: Grants,
		Help: "whether the container's user stands for each volume's owner, who then owns all new files", Says: "act as the owner of its volumes",
	}
	// KeyUndo counts as a grant whatever its value: less puts the user's work at risk, and more takes their disk.
	KeyUndo = &Key{
		Path: "filesystem.undo", Annotation: "fs.undo", Flag: "undo", Type: undoType, Effect: Grants,
		Help: "how much the undo journal may keep of one run, or off", Says: "have its undo journal set to VALUE",
	}
	KeyQuota = &Key{
		Path: "filesystem.quota", Annotation: "fs.quota", Flag: "quota", Type: spaceType, Effect: Limits,
		Help: "how much the guest may add to a volume", Says: "add at most VALUE to a volume",
	}
	KeySetuid = &Key{
		Path: "filesystem.setuid", Annotation: "fs.setuid", Flag: "setuid", Type: switchType, Effect: Grants,
		Help: "whether set-ID bits and file capabilities may be left in volumes", Says: "leave set-ID files in its volumes",
	}
	KeyWritableSubmounts = &Key{
		Path: "filesystem.writable_submounts", Annotation: "fs.writable_submounts", Flag: "writable-submounts", Type: switchType, Effect: Grants,
		Help: "whether mounts below a read-only volume stay writable, as under runc", Says: "write to mounts below its read-only volumes",
	}
	KeyMount = &Key{
		Path: "mounts.*", Name: destinationType, Flag: "mount", Type: sourceType, Effect: Grants,
		Help: "the host path to mount at a path of the container", Says: "read and write VALUE, at NAME",
	}
	KeyDevices = &Key{
		Path: "devices.allow", Annotation: "devices", Flag: "device", Type: deviceType, List: true, Effect: Grants,
		Help: "a host device node, or a glob of them", Says: "use the device VALUE",
	}
	KeySockets = &Key{
		Path: "devices.sockets", Annotation: "sockets", Flag: "socket", Type: socketType, List: true, Effect: Grants,
		Help: "a host socket: x11, wayland, pulse, pipewire, ssh-agent or a path", Says: "connect to the socket VALUE",
	}
)

// The keys of the network.
var (
	KeyNetwork = &Key{
		Path: "network.profile", Annotation: "network", Flag: "network", Type: classType, List: true, Effect: Grants,
		Help: "none, or any of public, private and host", Says: "reach every VALUE address",
	}
	KeyEgressAllow = &Key{
		Path: "network.egress_allow", Annotation: "egress.allow", Flag: "egress-allow", Type: ruleType, List: true, Effect: Grants,
		Help: "a destination that may be reached: a name, wildcard, address, CIDR or @group", Says: "reach VALUE",
	}
	KeyEgressDeny = &Key{
		Path: "network.egress_deny", Annotation: "egress.deny", Flag: "egress-deny", Type: ruleType, List: true, Effect: Restricts,
		Help: "a destination that may not be reached, whatever allows it", Says: "be kept from reaching VALUE",
	}
	KeyHTTPGrant = &Key{
		Path: "network.http_grant", Annotation: "http.grant", Flag: "http-grant", Type: requestType, List: true, Effect: Grants,
		Help: "a request, as METHODS:HOST/PATH, that may be made to a host that is otherwise closed", Says: "make the requests VALUE",
	}
	KeyHTTPAllow = &Key{
		Path: "network.http_allow", Annotation: "http.allow", Flag: "http-allow", Type: requestType, List: true, Effect: Grants,
		Help: "a request, as METHODS:HOST/PATH; a host that has any takes no others", Says: "make the requests VALUE",
	}
	KeyHTTPDeny = &Key{
		Path: "network.http_deny", Annotation: "http.deny", Flag: "http-deny", Type: requestType, List: true, Effect: Restricts,
		Help: "a request, as METHODS:HOST/PATH, that may not be made", Says: "be kept from making the requests VALUE",
	}
	KeyIngress = &Key{
		Path: "network.ingress", Annotation: "ingress", Flag: "ingress", Type: portRangeType, List: true, Effect: Grants,
		Help: "a port, a range or * that peers may reach", Says: "accept connections from its network on port VALUE",
	}
	KeyDNSServers = &Key{
		Path: "network.dns_servers", Annotation: "dns.servers", Flag: "dns-server", Type: serverType, List: true, Effect: Grants,
		Help: "a name server to use in place of the pod's, as an address or HOST:PORT", Says: "trust the name server VALUE",
	}
	KeyInspect = &Key{
		Path: "network.inspect", Annotation: "inspect", Flag: "inspect", Type: switchType, Effect: Restricts,
		Help: "whether every connection must be HTTP or HTTPS, and has its requests checked", Says: "have every connection inspected",
	}
	KeyLearn = &Key{
		Path: "network.learn", Annotation: "learn", Flag: "learn", Type: switchType, Effect: Grants,
		Help: "whether public egress that no rule allows is let through and recorded; owner tier only", Says: "reach every public address, and record what it used",
	}
	KeyGroup = &Key{
		Path: "groups.*", Name: groupNameType, Type: ruleType, List: true,
		Help: "the egress rules that @NAME stands for", Says: "have a group @NAME that holds VALUE",
	}
)

// The keys of resources.
var (
	KeyCPUs = &Key{
		Path: "resources.cpus", Annotation: "resources.cpus", Flag: "cpus", Type: cpusType, Effect: Limits,
		Help: "the VM's CPUs", Says: "have at most VALUE CPUs",
	}
	KeyMemory = &Key{
		Path: "resources.memory", Annotation: "resources.memory", Flag: "memory", Type: sizeType, Effect: Limits,
		Help: "the VM's memory", Says: "have at most VALUE of memory",
	}
	KeyDiskSize = &Key{
		Path: "resources.disk_size", Annotation: "resources.disk_size", Flag: "disk-size", Type: sizeType, Effect: Limits,
		Help: "how much the guest may write outside its volumes", Says: "have at most VALUE of disk",
	}
	KeyTmpSize = &Key{
		Path: "resources.tmp_size", Annotation: "resources.tmp_size", Flag: "tmp-size", Type: spaceType, Effect: Limits,
		Help: "the size of /tmp", Says: "have at most VALUE in /tmp",
	}
	KeyTimeout = &Key{
		Path: "resources.timeout", Annotation: "resources.timeout", Flag: "timeout", Type: durationType, Effect: Limits,
		Help: "how long the sandbox may run before it is killed", Says: "run for at most VALUE",
	}
)
