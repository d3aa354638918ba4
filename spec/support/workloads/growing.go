// Calls functions from 20 goroutines whose stacks have to grow, and prints a sum.
package main

import (
	"os"
	"runtime"
)

//go:noinline
func add(a, b, c, d, e, f, g, h, i, j int) int { return a + b + c + d + e + f + g + h + i + j }

//go:noinline
func use(room []byte) int { return int(room[3]) }

//go:noinline
func big(n int) int {
	var room [16384]byte
	room[n%len(room)] = 1
	return use(room[:]) + 2
}

// Its stack moves, and other goroutines run, while it is under way.
//
//go:noinline
func deep(depth int) int {
	var room [256]byte
	runtime.Gosched()
	if depth == 0 {
		return use(room[:])
	}
	return deep(depth-1) + use(room[:]) + 1
}

//go:noinline
func fail(n int) {
	if n%2 == 1 {
		panic(n)
	}
}

//go:noinline
func survive(n int) {
	defer func() { _ = recover() }()
	fail(n)
}

func main() {
	const goroutines = 20
	results := make(chan int)
	for n := 0; n < goroutines; n++ {
		go func(n int) { results <- big(n + 4) }(n)
		go func(n int) { survive(n); results <- deep(50) }(n)
	}
	sum := add(1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
	for n := 0; n < 2*goroutines; n++ {
		sum += <-results
	}
	println(sum)
	os.Exit(7)
}
