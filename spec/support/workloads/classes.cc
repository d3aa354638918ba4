// classes: calls each function once. Every `last` is -77, whatever comes before it.
// build: -O2 -std=c++17
// variant plain: -O0
#ifdef __clang__
#define PROBED __attribute__((noinline))
#else
#define PROBED __attribute__((noipa))
#endif

volatile long sink;

namespace shapes
{

struct Named {
    const char *name = "circle";
    int id = 1;
};

struct Counted {
    long count = 2;
    int id = 3;
    static int total;
};

class Circle : public Named, public Counted
{
  public:
    enum class Fill : unsigned char { NONE, SOLID = 250 };
    virtual long grow(const Named &other, int by);

  private:
    int radius = 4;
    long count = 5;
    Fill fill = Fill::SOLID;
};

PROBED long Circle::grow(const Named &other, int by)
{
    sink = other.id + count + (int)fill;
    return radius += by;
}

template <class T> struct Box {
    T held;
};

} // namespace shapes

// Each takes two registers if it is passed as C would, and one if by its address.
struct Trivial {
    long a = 1, b = 2;
    Trivial()
    {
    }
    Trivial(const Trivial &) = default;
    ~Trivial() = default;
};
struct Destroyed {
    long a = 1, b = 2;
    ~Destroyed()
    {
        sink = a;
    }
};
struct Copied {
    long a = 1, b = 2;
    Copied()
    {
    }
    Copied(const Copied &other) : a(other.b)
    {
    }
};
struct Pinned {
    long a = 1, b = 2;
    Pinned()
    {
    }
    Pinned(const Pinned &) = delete;
};
struct Moved {
    long a = 1, b = 2;
    Moved()
    {
    }
    Moved(const Moved &) = delete;
    Moved(Moved &&) = default;
};
struct Holder {
    Destroyed parts[1];
};
struct Derived : Copied {
};
struct Empty {
};

#define CASE(Type)                                                                                 \
    extern "C" PROBED void after_##Type(Type object, int last)                                     \
    {                                                                                              \
        __asm__ volatile("" : : "r"(last), "r"(&object) : "memory");                               \
    }

using Method = long (shapes::Circle::*)(const shapes::Named &, int);
using Boxed = shapes::Box<shapes::Named>;
CASE(Trivial)
CASE(Destroyed)
CASE(Copied)
CASE(Pinned)
CASE(Moved)
CASE(Holder)
CASE(Derived)
CASE(Empty)
CASE(Method)
CASE(Boxed)

PROBED Destroyed after_hidden_result(int last)
{
    return {last, 2};
}

int main()
{
    volatile int last = -77;
    shapes::Circle circle;
    shapes::Named other{"other", 9};
    sink = *(volatile const char *)other.name;
    sink = circle.grow(other, 10);
    after_Trivial({}, last);
    after_Destroyed({}, last);
    after_Copied({}, last);
    after_Pinned({}, last);
    after_Moved({}, last);
    after_Holder({}, last);
    after_Derived({}, last);
    after_Empty({}, last);
    after_Method(&shapes::Circle::grow, last);
    after_Boxed({}, last);
    sink = after_hidden_result(last).a;
}
