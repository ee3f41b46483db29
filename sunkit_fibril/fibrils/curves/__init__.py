"""The tools for `~sunkit_fibril._utils.curves.Curves`: resample, sample across, centre, fit, join and draw them."""
