// Drops some particles, with the functions that export_particles.py has written.

#include <cstdio>
#include <vector>

#include "particles.h"

int main() {
    std::vector<Particle> particles;
    for (float height : {1.0f, 2.0f, 4.0f, 8.0f}) particles.push_back({{0, height, 0}, {1, 0, 0}, 0});
    const int32_t count = int32_t(particles.size());
    const lc_float3 gravity{0, -9.8f, 0};

    for (int step = 0; step < 300; ++step) {
        if (!advance(particles.data(), count, &gravity, 0.01f, count, 1, 1)) {
            std::fprintf(stderr, "%s\n", lc_take_fault()->message);
            return 1;
        }
    }
    for (const Particle &particle : particles)
        std::printf("height %.3f bounces %d energy %.3f\n", particle.position.y, particle.bounces,
                    energy(&particle, &gravity));

    // One thread too many is a fault, as it is in Python, and not a stray write.
    if (!advance(particles.data(), count, &gravity, 0.01f, count + 1, 1, 1)) {
        const lc_fault *fault = lc_take_fault();
        std::printf("%s in thread %d: %s\n", fault->type, fault->thread[0], fault->message);
    }
}
