"""Algorithm 1 as the paper writes it: dense matrices, float64 and finite differences.

It reads a multipath scene's numbers and shares no code with the package. θ and ξ are in prior deviations.
"""

import numpy as np
from scipy.special import digamma, gammaln


class DenseModel:
    def __init__(self, scene, covariance):
        self.channel, self.rho = scene.channel, float(scene.mismatch)
        self.frequencies, self.depths = scene.dictionary.frequencies_hz, np.array(scene.positions_m)[:, 2]
        count = scene.sampling.samples
        self.times = (np.arange(count) - (count - 1) / 2) / scene.sampling.rate_hz
        self.doppler_std = float(scene.target.doppler.high) / np.sqrt(3)
        self.inverse, self.log_determinant = np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]
        self.dimension = 2 + 2 * len(self.channel.delays_s)

    def responses(self, xi):
        """The sum over paths in (5), with (6) and (7), for each receiver."""
        channel, rho = self.channel, self.rho
        delays, chi, speed = (
            np.array(channel.delays_s),
            np.array(channel.depth_sensitivity),
            float(channel.sound_speed_m_s),
        )
        paths = len(delays)
        speed_error, depth_error = (
            xi[0] * float(channel.sound_speed_error_m_s.std),
            xi[-1] * float(channel.depth_error_m.std),
        )
        delay_error = xi[1 : 1 + paths] * np.array(channel.delay_error_s.std)
        gain_error = xi[1 + paths : -1] * np.array(channel.gain_error_db.std)
        tau = delays + rho * (delay_error - delays * speed_error / speed + chi * depth_error / speed)
        beta = np.array(channel.gains) * 10 ** (rho * gain_error / 20) * np.exp(1j * np.array(channel.phases_rad))
        arrivals = [tau + chi * depth / speed for depth in self.depths]
        return [beta @ np.exp(-2j * np.pi * np.outer(late, self.frequencies)) for late in arrivals]

    def tones(self, theta):
        return np.exp(2j * np.pi * np.outer((1 + theta[0] * self.doppler_std) * self.times, self.frequencies))

    def operator(self, theta, xi):
        """(5), with the receivers stacked."""
        tones = self.tones(theta)
        return np.vstack([tones * response for response in self.responses(xi)])

    def statistics(self, y, theta, xi):
        a = self.operator(theta, xi)
        solved = self.inverse @ a
        return a.conj().T @ solved, solved.conj().T @ y

    def log_noise_likelihood(self, y):
        return -len(y) * np.log(np.pi) - self.log_determinant - (y.conj() @ self.inverse @ y).real


def sigma_points(mean, covariance, spread):
    columns = np.linalg.cholesky(spread * covariance).T
    weights = np.r_[1 - len(mean) / spread, np.full(2 * len(mean), 1 / (2 * spread))]
    return zip(weights, [mean, *(mean + columns), *(mean - columns)], strict=True)


def differences(function, point, step):
    steps = step * np.eye(len(point))
    gradient = np.array([function(point + h) - function(point - h) for h in steps]) / (2 * step)
    hessian = np.zeros((len(point),) * 2)
    for i, h in enumerate(steps):
        for j, k in enumerate(steps[: i + 1]):
            corners = (
                function(point + h + k) - function(point + h - k) - function(point - h + k) + function(point - h - k)
            )
            hessian[i, j] = hessian[j, i] = corners / (4 * step**2)
    return gradient, hessian


def newton(objective, start, max_step, fractions):
    gradient, hessian = differences(objective, start, 3e-4 * max_step)
    information = -hessian
    if np.linalg.eigvalsh(information)[0] < 0.25:
        enough = 1 + np.max(np.abs(information).sum(1) - np.abs(np.diag(information)) - np.diag(information))
        small = len(start) > 1 and np.linalg.eigvalsh(information)[0] + enough / 32 > 0.25
        information = information + (enough / 32 if small else enough) * np.eye(len(start))
    covariance = np.linalg.inv(information)
    step = covariance @ gradient
    step *= max_step / max(np.abs(step).max(), max_step)
    if fractions:
        step *= next((part for part in fractions if objective(start + part * step) >= objective(start)), 0)
    return start + step, covariance


def expectations(model, y, state, spread):
    """(59) and (60), over the joint sigma points."""
    mean = np.r_[state["theta"], state["xi"]]
    covariance = np.zeros((len(mean),) * 2)
    covariance[:1, :1], covariance[1:, 1:] = state["theta_covariance"], state["xi_covariance"]
    gram = correlation = 0
    for weight, point in sigma_points(mean, covariance, spread):
        own_gram, own_correlation = model.statistics(y, point[:1], point[1:])
        gram, correlation = gram + weight * own_gram, correlation + weight * own_correlation
    return gram, correlation


def fit(model, y, iterations, a0=1e-6, b0=1e-6, kappa=1.0, diagonal=False):
    spread, y = 1 + model.dimension + kappa, y.ravel()
    keep = (lambda matrix: np.diag(np.diag(matrix))) if diagonal else (lambda matrix: matrix)
    state = {"theta": np.zeros(1), "theta_covariance": np.eye(1)}
    state |= {"xi": np.zeros(model.dimension), "xi_covariance": np.eye(model.dimension)}
    gram, correlation = expectations(model, y, state, spread)
    alpha = np.diag(gram).real + 1e-6 * np.diag(gram).real.mean()
    for _ in range(iterations):
        sigma = np.linalg.inv(keep(gram) + np.diag(alpha))
        mu = sigma @ correlation
        moment = sigma + np.outer(mu, mu.conj())
        a, b = a0 + 1, b0 + np.diag(moment).real
        alpha = a / b

        def data_fit(gram, correlation, mu=mu, moment=moment):
            return 2 * np.vdot(mu, correlation).real - np.sum(keep(gram) * moment.T).real

        def j_theta(theta):
            points = sigma_points(state["xi"], state["xi_covariance"], spread)
            return sum(w * data_fit(*model.statistics(y, theta, xi)) for w, xi in points) - theta @ theta / 2

        def j_xi(xi):
            points = sigma_points(state["theta"], state["theta_covariance"], spread)
            return sum(w * data_fit(*model.statistics(y, theta, xi)) for w, theta in points) - xi @ xi / 2

        bins = model.frequencies[-1] * len(model.times) * (model.times[1] - model.times[0])
        longest = min(1.0, 0.2 / (bins * model.doppler_std))
        state["theta"], state["theta_covariance"] = newton(j_theta, state["theta"], longest, ())
        state["xi"], state["xi_covariance"] = newton(j_xi, state["xi"], 1.0, (1, 1 / 4, 1 / 16))
        gram, correlation = expectations(model, y, state, spread)

    def log_prior(mean, covariance):
        return -(len(mean) * np.log(2 * np.pi) + np.trace(covariance) + mean @ mean) / 2

    log_alpha = digamma(a) - np.log(b)
    terms = {
        "likelihood": model.log_noise_likelihood(y) + data_fit(gram, correlation),
        "coefficient_prior": np.sum(log_alpha - np.log(np.pi) - alpha * np.diag(moment).real),
        "precision_prior": np.sum(a0 * np.log(b0) - gammaln(a0) + (a0 - 1) * log_alpha - b0 * alpha),
        "doppler_prior": log_prior(state["theta"], state["theta_covariance"]),
        "environment_prior": log_prior(state["xi"], state["xi_covariance"]),
        "coefficient_entropy": np.linalg.slogdet(np.pi * np.e * sigma)[1],
        "precision_entropy": np.sum(a - np.log(b) + gammaln(a) + (1 - a) * digamma(a)),
        "doppler_entropy": np.linalg.slogdet(2 * np.pi * np.e * state["theta_covariance"])[1] / 2,
        "environment_entropy": np.linalg.slogdet(2 * np.pi * np.e * state["xi_covariance"])[1] / 2,
    }
    return state | {"mu": mu, "rate": b, "terms": terms, "score": sum(terms.values()) - model.log_noise_likelihood(y)}
