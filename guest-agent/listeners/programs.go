package listeners

import "golang.org/x/sys/unix"

// instruction is one of eBPF's (RFC 9669).
type instruction struct {
	code uint8
	// registers has the source in its high half, and the destination in its low.
	registers uint8
	offset    int16
	value     int32
}

const (
	r0, r1, r2, r3, r4 = 0, 1, 2, 3, 4
	stack              = 10

	// Helper functions, and the fields of the contexts, from linux/bpf.h.
	setSockOpsCallbacks = 59
	ringBufferOutput    = 130
	sockOpsOperation    = 0
	sockOpsOldState     = 4
	sockType            = 8
)

func set(dst uint8, value int32) instruction {
	return instruction{code: unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K, registers: dst, value: value}
}

// loadField reads the context, which is in r1 until the first call.
func loadField(dst uint8, offset int16) instruction {
	return instruction{code: unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, registers: r1<<4 | dst, offset: offset}
}

func skipUnless(dst uint8, value int32, instructions int) instruction {
	return instruction{code: unix.BPF_JMP | unix.BPF_JNE | unix.BPF_K, registers: dst, offset: int16(instructions), value: value}
}

func call(helper int32) instruction {
	return instruction{code: unix.BPF_JMP | unix.BPF_CALL, value: helper}
}

// when runs then if a field of the context has the value. After a call, then must end the program.
func when(field int16, value int32, then ...instruction) []instruction {
	return append([]instruction{loadField(r2, field), skipUnless(r2, value, len(then))}, then...)
}

// allow ends a program without changing what happens to the socket.
var allow = []instruction{set(r0, 1), {code: unix.BPF_JMP | unix.BPF_EXIT}}

// ring writes eight zero bytes to the ring buffer, and ends the program.
func ring(buffer int) []instruction {
	return append([]instruction{
		{code: unix.BPF_ST | unix.BPF_MEM | unix.BPF_DW, registers: stack, offset: -8},
		{code: unix.BPF_LD | unix.BPF_IMM | unix.BPF_DW, registers: unix.BPF_PSEUDO_MAP_FD<<4 | r1, value: int32(buffer)}, {},
		{code: unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_X, registers: stack<<4 | r2},
		{code: unix.BPF_ALU64 | unix.BPF_ADD | unix.BPF_K, registers: r2, value: -8},
		set(r3, 8), set(r4, unix.BPF_RB_FORCE_WAKEUP), call(ringBufferOutput),
	}, allow...)
}

func onListenOrClose(buffer int) []instruction {
	askForStateChanges := []instruction{set(r2, unix.BPF_SOCK_OPS_STATE_CB_FLAG), call(setSockOpsCallbacks)}
	onListen := when(sockOpsOperation, unix.BPF_SOCK_OPS_TCP_LISTEN_CB, append(askForStateChanges, ring(buffer)...)...)
	onClose := when(sockOpsOperation, unix.BPF_SOCK_OPS_STATE_CB, when(sockOpsOldState, stateListen, ring(buffer)...)...)
	return append(append(onListen, onClose...), allow...)
}

func onDatagramBind(buffer int) []instruction {
	return append(when(sockType, unix.SOCK_DGRAM, ring(buffer)...), allow...)
}
