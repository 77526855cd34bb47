package process

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"provisioner/internal/parallel"
)

// A controller has no flag for the address of its webhooks, and a network
// namespace would cut it off from the cloud. So a seccomp filter has the kernel
// hold each bind(2) until we have put loopback in the place of a wildcard. This
// changes a program's default; it is no defence against a hostile one.

// bindRequest is struct seccomp_notif, with the arguments of bind(2).
type bindRequest struct {
	id      uint64
	thread  uint32
	_       [20]byte
	_       uint64 // the socket
	address uint64
	length  uint64
	_       [3]uint64
}

// bindReply is struct seccomp_notif_resp.
type bindReply struct {
	id    uint64
	_     int64
	_     int32
	flags uint32
}

// startOnLoopback starts cmd, and serves its binds until life ends.
func startOnLoopback(life context.Context, cmd *exec.Cmd, exposed func(error)) error {
	started := make(chan error)
	go func() {
		// The child inherits the filter from this thread, which is never
		// unlocked and so ends with the goroutine.
		runtime.LockOSThread()
		requests, filterErr := holdBinds()
		err := cmd.Start()
		if filterErr == nil {
			parallel.Go(func() { serveBinds(requests, exposed) }, exposed)
			context.AfterFunc(life, func() { _ = requests.Close() })
		} else if err == nil {
			exposed(fmt.Errorf("the kernel refused a seccomp filter that needs Linux 5.7: %w", filterErr))
		}
		started <- err
	}()
	return <-started
}

// holdBinds filters the calling thread, and returns the source of its requests.
func holdBinds() (*os.File, error) {
	const numberOffset, architectureOffset = 0, 4 // in struct seccomp_data
	architecture, known := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if !known {
		return nil, unix.ENOTSUP
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: architectureOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: architecture, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: numberOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_BIND, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	// Without this, only root may install a filter.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	// The second flag has no effect here but to be refused by the kernels that
	// could hold a call and not let it go on.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return nil, errno
	}
	_ = unix.SetNonblock(int(fd), true) // lets Close end a wait, and cannot fail on a new descriptor
	return os.NewFile(fd, "seccomp"), nil
}

func serveBinds(requests *os.File, exposed func(error)) {
	raw, _ := requests.SyscallConn() // fails only for a nil file
	// Read calls this whenever there are requests, and ends when the file is closed.
	_ = raw.Read(func(fd uintptr) bool {
		for pending(fd) {
			var request bindRequest
			if ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_RECV, &request) != nil {
				continue // a signal withdrew it
			}
			waiting := func() bool { return ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) == nil }
			if err := request.narrow(waiting); err != nil && waiting() {
				exposed(err)
			}
			// This fails only if the request was withdrawn.
			_ = ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_SEND, &bindReply{id: request.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
		}
		return false
	})
}

// narrow rewrites the address in the child's memory, if it is a wildcard.
func (r bindRequest) narrow(waiting func() bool) error {
	length := uint32(r.length)
	if length < unix.SizeofSockaddrInet4 {
		return nil
	}
	memory, err := os.OpenFile("/proc/"+strconv.Itoa(int(r.thread))+"/mem", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	var address unix.RawSockaddrInet6 // the larger of the two, which begin alike
	raw := (*[unix.SizeofSockaddrInet6]byte)(unsafe.Pointer(&address))
	if _, err := memory.ReadAt(raw[:min(length, unix.SizeofSockaddrInet6)], int64(r.address)); err != nil {
		return err
	}
	// In its IPv6 form, this makes a socket of both families listen on 127.0.0.1.
	loopback, offset := net.IPv4(127, 0, 0, 1), int(unsafe.Offsetof(address.Addr))
	if address.Family == unix.AF_INET {
		loopback, offset = loopback.To4(), int(unsafe.Offsetof(unix.RawSockaddrInet4{}.Addr))
	} else if address.Family != unix.AF_INET6 {
		return nil
	}
	// A socket with no port of its own is most likely about to connect. And only
	// while the request waits is the memory known to be that of the child.
	if address.Port == 0 || !net.IP(raw[offset:][:len(loopback)]).IsUnspecified() || !waiting() {
		return nil
	}
	_, err = memory.WriteAt(loopback, int64(r.address)+int64(offset))
	return err
}

// pending is needed since a receive blocks, whatever the descriptor's mode.
func pending(fd uintptr) bool {
	for {
		events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(events, 0); err != unix.EINTR {
			return events[0].Revents&unix.POLLIN != 0
		}
	}
}

// ioctl is repeated after a signal, since a lost reply would hold the child for ever.
func ioctl[T any](fd, operation uintptr, argument *T) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, operation, uintptr(unsafe.Pointer(argument))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}
