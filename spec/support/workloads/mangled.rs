// Functions with each kind of Rust name. Each takes as many page faults as its caller says.
use std::hint::black_box;

const PAGE: usize = 4096;

extern "C" {
    fn mmap(at: usize, size: usize, prot: i32, flags: i32, fd: i32, offset: i64) -> *mut u8;
    fn madvise(at: *mut u8, size: usize, advice: i32) -> i32;
}

// A macro, so that the faults are the function's own.
macro_rules! touch {
    ($count:expr) => {
        unsafe {
            let pages = mmap(0, $count * 16 * PAGE, 3, 0x22, -1, 0);
            madvise(pages, $count * 16 * PAGE, 15); // no huge pages
            let mut page = 0;
            while page < $count {
                *black_box(pages.add(page * 16 * PAGE)) = 1;
                page += 1;
            }
        }
    };
}

struct Stack<T>(T);

trait Shape {
    fn area(&self, count: usize);
}

impl<T> Stack<T> {
    #[inline(never)]
    fn push(&self, count: usize) {
        touch!(count + black_box(std::mem::size_of::<T>()) * 0);
    }
}

impl Shape for Stack<u8> {
    #[inline(never)]
    fn area(&self, count: usize) {
        touch!(count + black_box(self.0 as usize));
    }
}

#[inline(never)]
fn generic<T, const N: usize>() {
    touch!(N);
}

#[inline(never)]
fn größe() {
    touch!(105);
}

#[inline(never)]
fn call(closure: &dyn Fn(usize)) {
    black_box(closure)(106);
}

fn main() {
    generic::<[u8; 3], 101>();
    generic::<(&str, fn(i32) -> bool), 102>();
    Stack(0u16).push(103);
    Stack(0u8).area(104);
    größe();
    call(&|count| touch!(count));
}
