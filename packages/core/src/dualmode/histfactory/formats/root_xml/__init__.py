"""The XML files of ROOT's HistFactory, with their ROOT histograms."""
