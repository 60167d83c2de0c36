// Written by fit_coefficients.py. Polynomials are Chebyshev fits, highest power first.
// clang-format off
#pragma once

namespace pullback {

template <class T>
struct Coefficients;

template <>
struct Coefficients<float> {
    // (exp(r) - 1 - r) / r^2
    static constexpr float exp[] = {
        1.392677634e-03f, 8.363255675e-03f, 4.166654955e-02f, 1.666657653e-01f, 5.000000000e-01f,
    };
    // (2 atanh(s) / s - 2) / z, z = s^2
    static constexpr float log[] = {
        2.959977472e-01f, 3.998833959e-01f, 6.666668613e-01f,
    };
    // (sin(r) / r - 1) / z, z = r^2
    static constexpr float sin[] = {
        -1.958660528e-04f, 8.332742305e-03f, -1.666666463e-01f,
    };
    // (cos(r) - 1) / z, z = r^2
    static constexpr float cos[] = {
        2.446207457e-05f, -1.388757590e-03f, 4.166665040e-02f, -4.999999997e-01f,
    };
    // erf(x) / x - 1, z = x^2
    static constexpr float erf[] = {
        7.875875063e-05f, -8.016864287e-04f, 5.189087423e-03f, -2.685421201e-02f, 1.128359472e-01f, -3.761262667e-01f,
        1.283791658e-01f,
    };
    // (a + 4) exp(a^2 / 2) P(X > a), u = (a - 4) / (a + 4)
    static constexpr float normal_tail[] = {
        -1.608855141e-04f, 1.275700431e-04f, 1.570860876e-03f, -3.473159969e-03f, -7.516843559e-03f, 6.039373336e-02f,
        -1.865256093e-01f, 3.871378144e-01f, -6.078964742e-01f, 7.552851211e-01f,
    };
    // log(2) in parts, all but the last short enough to multiply exactly by a small integer
    static constexpr float ln2[] = {
        6.931152344e-01f, 3.194618330e-05f,
    };
    // pi / 2 in parts, all but the last short enough to multiply exactly by a small integer
    static constexpr float half_pi[] = {
        1.570800781e+00f, -4.453584552e-06f, -8.706138033e-10f, 6.223371970e-14f,
    };
};

template <>
struct Coefficients<double> {
    // (exp(r) - 1 - r) / r^2
    static constexpr double exp[] = {
        2.5101554681435881e-08, 2.7620249179318482e-07, 2.7557265681118210e-06, 2.4801520957597297e-05,
        1.9841269865212094e-04, 1.3888888917431756e-03, 8.3333333333294578e-03, 4.1666666666623692e-02,
        1.6666666666666669e-01, 5.0000000000000011e-01,
    };
    // (2 atanh(s) / s - 2) / z, z = s^2
    static constexpr double log[] = {
        1.4642427179098602e-01, 1.5329599853096998e-01, 1.8182953568471374e-01, 2.2222210241798329e-01,
        2.8571428631498680e-01, 3.9999999999887209e-01, 6.6666666666666696e-01,
    };
    // (sin(r) / r - 1) / z, z = r^2
    static constexpr double sin[] = {
        1.5917412836707387e-10, -2.5051121875169608e-08, 2.7557316054593912e-06, -1.9841269836665880e-04,
        8.3333333333308873e-03, -1.6666666666666666e-01,
    };
    // (cos(r) - 1) / z, z = r^2
    static constexpr double cos[] = {
        -1.1367476269782768e-11, 2.0875877853611311e-09, -2.7557315510146373e-07, 2.4801587293531266e-05,
        -1.3888888888880567e-03, 4.1666666666666637e-02, -5.0000000000000000e-01,
    };
    // erf(x) / x - 1, z = x^2
    static constexpr double erf[] = {
        -7.7958988270021425e-10, 1.3720064546777686e-08, -1.6208483801871705e-07, 1.6447424703317362e-06,
        -1.4924736907419661e-05, 1.2055294904839707e-04, -8.5483259753896918e-04, 5.2239776071164225e-03,
        -2.6866170643237770e-02, 1.1283791670945006e-01, -3.7612638903183543e-01, 1.2837916709551256e-01,
    };
    // (a + 4) exp(a^2 / 2) P(X > a), u = (a - 4) / (a + 4)
    static constexpr double normal_tail[] = {
        2.1109251171464110e-09, 1.1562997972745357e-08, 7.3876111531807070e-09, -7.4843463522920822e-08,
        -1.4337341225864483e-07, 2.6463915919518295e-07, 1.0105531916209806e-06, -6.2720466959354775e-07,
        -5.9140568706220994e-06, 7.1640220285122489e-07, 3.5142577184210172e-05, -1.9083672241279354e-06,
        -2.3109448260711144e-04, 1.3334435663403744e-04, 1.6308183992745414e-03, -3.4796923739264084e-03,
        -7.5401889625853298e-03, 6.0396574891361188e-02, -1.8652185795979287e-01, 3.8713740074220454e-01,
        -6.0789664197189075e-01, 7.5528513041575152e-01,
    };
    // log(2) in parts, all but the last short enough to multiply exactly by a small integer
    static constexpr double ln2[] = {
        6.9314718060195446e-01, -4.2009150726810846e-11,
    };
    // pi / 2 in parts, all but the last short enough to multiply exactly by a small integer
    static constexpr double half_pi[] = {
        1.5707963267341256e+00, 6.0771005063039660e-11, 2.0222662487111665e-21, 8.4784276603688996e-32,
    };
};

}  // namespace pullback
