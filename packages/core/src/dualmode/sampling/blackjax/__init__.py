"""BlackJAX's NUTS, which needs the extra `dualmode[blackjax]`."""
