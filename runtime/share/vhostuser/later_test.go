package vhostuser

import (
	"errors"
	"testing"
)

func TestChainThatIsPutOff(t *testing.T) {
	ready, asked := make(chan struct{}), make(chan struct{}, 2*ringSize)
	f := startWith(t, func(request, reply [][]byte) (int, <-chan struct{}) {
		select {
		case <-ready:
			return shout(request, reply)
		default:
			asked <- struct{}{}
			return 0, ready
		}
	})
	copy(f.ram[buffersAt:], "late")
	f.offer(1, descriptor(buffersAt, 4, flagNext, 1), descriptor(1024, 4, flagWrite, 0))
	<-asked
	// It does not hold up a change of memory, and outlasts it.
	f.ask(setMemTable, words(1, 0, ramBytes, frontEndBase, 0), f.memory)
	<-asked
	close(ready)
	_, err := f.call.Read(make([]byte, 8))
	must(t, err)
	if used, got := loadIndex(f.ram[usedAt:]), string(f.ram[1024:1028]); used != 1 || got != "LATE" {
		t.Errorf("the used index is %d and the reply %q", used, got)
	}
	f.conn.Close()
	must(t, <-f.served)
}

func TestChainsThatArePutOffAreBounded(t *testing.T) {
	asked := make(chan struct{}, ringSize)
	f := startWith(t, func(_, _ [][]byte) (int, <-chan struct{}) {
		asked <- struct{}{}
		return 0, make(chan struct{})
	})
	f.offer(ringSize, descriptor(buffersAt, 4, 0, 0))
	for range ringSize {
		<-asked
	}
	f.offer(ringSize + 1)
	if err := <-f.served; !errors.Is(err, errOverfull) {
		t.Errorf("got %v, want %v", err, errOverfull)
	}
}

func TestSlowRequestsHoldUpNoOther(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	f := startWith(t, func(_, _ [][]byte) (int, <-chan struct{}) {
		entered <- struct{}{}
		<-release
		return 0, nil
	})
	// One by one, and then several with one kick.
	f.offer(1, descriptor(buffersAt, 4, 0, 0))
	<-entered
	f.offer(2)
	<-entered
	f.offer(ringSize)
	for range ringSize - 2 {
		<-entered
	}
	close(release)
	f.conn.Close()
	must(t, <-f.served)
	if used := loadIndex(f.ram[usedAt:]); used != ringSize {
		t.Errorf("%d requests were answered", used)
	}
}
