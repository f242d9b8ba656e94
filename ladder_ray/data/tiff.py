"""TIFF files of four bands, such as RGB with near infrared."""

from PIL import TiffImagePlugin as Tiff

_SEPARATED = 5  # the photometric interpretation of CMYK


class FourBandTiff(Tiff.TiffImageFile):
    """Reads any four bands as they are stored, by calling them CMYK.

    Pillow would otherwise drop an unspecified fourth band, divide by an associated one, and refuse four grey bands.
    """

    def _setup(self) -> None:
        if self.tag_v2.get(Tiff.SAMPLESPERPIXEL) == 4:
            self.tag_v2[Tiff.PHOTOMETRIC_INTERPRETATION] = _SEPARATED
            self.tag_v2.pop(Tiff.EXTRASAMPLES, None)
        super()._setup()
