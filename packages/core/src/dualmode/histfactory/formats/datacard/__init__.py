"""The datacards of CMS Combine, with their ROOT histograms."""
