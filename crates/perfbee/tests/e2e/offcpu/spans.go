// Prints what `requests.c` does, for goroutines that share threads. One starts when the one before it
// is at work, so that no call lies within another's times.
package main

import (
	"fmt"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

func now() int64 {
	var time syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, 1, uintptr(unsafe.Pointer(&time)), 0)
	return time.Nano()
}

type request struct {
	turn         int
	began, ended int64
	started      chan bool
}

// Its frame is larger than a new stack, so its first instructions run twice.
//
//go:noinline
func serve(it *request, depth int) byte {
	var room [20000]byte
	room[it.turn] = 1
	if depth == 0 {
		it.began = now()
		it.started <- true
	}
	if depth < 3 {
		room[0] = serve(it, depth+1)
	}
	time.Sleep(time.Millisecond)
	it.ended = now()
	if it.turn%3 == 0 {
		panic("no stock")
	}
	return room[depth]
}

//go:noinline
func guard(it *request) {
	defer func() { recover() }()
	serve(it, 0)
}

func main() {
	var all sync.WaitGroup
	for turn := 0; turn < 20; turn++ {
		it := &request{turn: turn, started: make(chan bool)}
		all.Add(1)
		go func() {
			before := now()
			guard(it)
			fmt.Println("main.serve", before, it.began, it.ended, now())
			all.Done()
		}()
		<-it.started
	}
	all.Wait()
}
