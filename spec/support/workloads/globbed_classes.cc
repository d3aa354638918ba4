// Calls C++ functions whose names hold the signs of a glob, each a known number of times. Some throw.
#define PROBED __attribute__((noinline, noipa, used))

volatile long calls;

namespace shape {

struct Vector {
    PROBED void operator*(int) { calls++; }
    PROBED void operator*=(int) { calls++; }
    PROBED void scale(int) { calls++; }
    PROBED void scale(const char *) { calls++; }
};

template <typename T> __attribute__((noinline, noipa)) T scale_all(T value)
{
    calls++;
    return value;
}

} // namespace shape

extern "C" {

PROBED void risky_throw(int number)
{
    if (number % 2)
        throw number;
}

// It leaves by a jump, so only the kernel's probe would see it return.
__attribute__((optimize("O2"))) PROBED void risky_jump(int number)
{
    risky_throw(number);
}
}

int main()
{
    shape::Vector vector;
    vector * 1;
    for (int i = 0; i < 2; i++)
        vector *= 1;
    for (int i = 0; i < 3; i++)
        vector.scale(1);
    vector.scale("");
    for (int i = 0; i < 5; i++)
        shape::scale_all(1);
    int caught = 0;
    for (int i = 0; i < 6; i++) {
        try {
            risky_jump(i);
        } catch (int) {
            caught++;
        }
    }
    return caught != 3;
}
