package api

// AssistShare has the agent answer the file server's questions on the given
// stream. Each [ShareQuestion] and [ShareAnswer] is a line of JSON, which the
// shim passes on unread.
const AssistShare Method[uint32, None] = "AssistShare"

// ShareQuestion asks for what virtio-fs has no message for.
type ShareQuestion struct {
	// Threads wait for a lock. The answer names those that have been signalled.
	Threads []uint32 `json:",omitzero"`
	// Watches asks which files have an inotify watch.
	Watches bool `json:",omitzero"`
	// Replay is to be carried out before the answer.
	Replay *FileEvent `json:",omitzero"`
}

// ShareAnswer answers a [ShareQuestion].
type ShareAnswer struct {
	Signalled []uint32 `json:",omitzero"`
	// Watched holds up to [MaxWatched] FUSE node ids.
	Watched []uint64 `json:",omitzero"`
	// Replayer is the thread that replays events.
	Replayer uint32
}

// MaxWatched bounds [ShareAnswer].
const MaxWatched = 1 << 15

// FileEvent is a change that the host has made. The agent makes it once more, so
// that the guest's kernel tells its watchers, and the file server only pretends to comply.
type FileEvent struct {
	Change FileChange
	IsDir  bool
	// Path and To are relative to [ShareDir]. They need not be UTF-8.
	Path, To []byte
}

// FileChange is a kind of [FileEvent].
type FileChange uint8

// The changes, with the inotify events that they stand for.
const (
	FileCreated  FileChange = iota // IN_CREATE
	FileRemoved                    // IN_DELETE, IN_DELETE_SELF
	FileMoved                      // IN_MOVED_FROM, IN_MOVED_TO, IN_MOVE_SELF
	FileModified                   // IN_MODIFY
	FileTouched                    // IN_ATTRIB
	FileClosed                     // IN_CLOSE_WRITE
)
